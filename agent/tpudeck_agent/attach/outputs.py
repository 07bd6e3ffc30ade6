"""Find where another process's output goes, by reading /proc alone."""

import os
import pwd
import subprocess
from dataclasses import dataclass, field

_PIPES_DEEP = 3


@dataclass(frozen=True)
class File:
    path: str
    # Under /proc, which still opens it after a rename or a deletion.
    handle: str = field(compare=False)


@dataclass(frozen=True)
class Pane:
    socket: str
    id: str


Output = File | Pane | str  # a text says why the output cannot be read


def as_owner(pid: int) -> list[str]:
    """Return what a command needs in front of it, to read that process's files."""
    uid = os.stat(f"/proc/{pid}").st_uid
    if uid == os.getuid():
        return []
    try:
        return ["sudo", "-n", "-u", pwd.getpwuid(uid).pw_name]
    except KeyError:  # a container's user
        return ["sudo", "-n", "-u", f"#{uid}"]


def find(pid: int) -> list[Output]:
    """Return the places where its stderr and stdout can be read, or else the reason for stdout."""
    stderr, stdout = _behind(pid, 2, _PIPES_DEEP), _behind(pid, 1, _PIPES_DEEP)
    found = [stdout] if stderr == stdout else [stderr, stdout]
    return [output for output in found if not isinstance(output, str)] or [stdout]


def _behind(pid: int, fd: int, depth: int) -> Output:
    handle = f"/proc/{pid}/fd/{fd}"
    target = _ask(pid, "readlink", handle).strip()
    if not target:
        return "its output is closed, or this user may not see it"
    if target.startswith("pipe:"):
        return _through_pipe(pid, target, depth)
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return _pane(pid, target)
    if target.startswith("socket:"):
        return "its output goes to a socket, such as systemd's journal or SSH"
    if target == os.devnull or not target.startswith("/"):
        return f"its output goes to {target}"
    return File(target, handle)


def _through_pipe(pid: int, pipe: str, depth: int) -> Output:
    """Find the output of the filter, such as `tee`. Reading the pipe would steal lines."""
    pattern = pipe.replace("[", "\\[")
    inputs = _ask(pid, "sh", "-c", 'find /proc/[0-9]*/fd/0 -maxdepth 0 -lname "$0"', pattern)
    if not (depth and inputs):
        return "its output goes into a pipe"
    reader = int(inputs.split("/")[2])
    written = "-perm", "-u+w", "-xtype", "f", "-printf", r"%p\0%l\0"
    found = _ask(reader, "find", f"/proc/{reader}/fd", *written).split("\0")
    for handle, path in zip(found[::2], found[1::2], strict=False):
        if int(os.path.basename(handle)) > 2:
            return File(path, handle)
    return _behind(reader, 1, depth - 1)


def _pane(pid: int, terminal: str) -> Output:
    variables = _ask(pid, "cat", f"/proc/{pid}/environ").split("\0")
    tmux = dict(variable.partition("=")[::2] for variable in variables).get("TMUX", "")
    socket, form = tmux.rsplit(",", 2)[0], "#{pane_tty} #{pane_pipe} #{pane_id}"
    panes = _ask(pid, "tmux", "-S", socket, "list-panes", "-a", "-F", form) if tmux else ""
    for tty, piped, id in (line.split() for line in panes.splitlines()):
        if tty == terminal and piped == "1":
            return f"its tmux pane, {id}, is already piped to another program"
        if tty == terminal:
            return Pane(socket, id)
    return "its output goes to a terminal that is not a tmux pane"


def _ask(pid: int, *command: str) -> str:
    try:
        done = subprocess.run([*as_owner(pid), *command], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)

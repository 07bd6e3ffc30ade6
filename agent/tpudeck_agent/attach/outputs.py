"""Find where another process's output goes, by reading /proc alone."""

from __future__ import annotations

import os
import pwd
import subprocess
from dataclasses import dataclass

_PIPES_DEEP = 3


@dataclass(frozen=True)
class File:
    path: str
    handle: str  # under /proc, which still opens it after a rename or a deletion


@dataclass(frozen=True)
class Pane:
    socket: str
    id: str


@dataclass(frozen=True)
class Nowhere:
    reason: str


Outlet = File | Pane | Nowhere


def as_owner(pid: int) -> list[str]:
    """What a command needs in front of it, to read that process's files."""
    uid = os.stat(f"/proc/{pid}").st_uid
    if uid == os.getuid():
        return []
    try:
        return ["sudo", "-n", "-u", pwd.getpwuid(uid).pw_name]
    except KeyError:  # a container's user
        return ["sudo", "-n", "-u", f"#{uid}"]


def find(pid: int) -> list[Outlet]:
    found = {_name(outlet): outlet for fd in (2, 1) for outlet in _behind(pid, fd, _PIPES_DEEP)}
    readable: list[Outlet] = [o for o in found.values() if not isinstance(o, Nowhere)]
    return readable or list(found.values())[-1:]


def _name(outlet: Outlet) -> object:
    return outlet.path if isinstance(outlet, File) else outlet


def _behind(pid: int, fd: int, depth: int) -> list[Outlet]:
    handle = f"/proc/{pid}/fd/{fd}"
    target = _ask(pid, "readlink", handle).strip()
    if not target:
        return [Nowhere("its output is closed, or this user may not see it")]
    if target.startswith("pipe:"):
        return _through_pipe(pid, target, depth) or [Nowhere("its output goes into a pipe")]
    if target.startswith(("/dev/pts/", "/dev/tty")):
        return [_pane(pid, target)]
    if target.startswith("socket:"):
        return [Nowhere("its output goes to a socket, such as systemd's journal or SSH")]
    if target == os.devnull or not target.startswith("/"):
        return [Nowhere(f"its output goes to {target}")]
    return [File(target, handle)]


def _through_pipe(pid: int, pipe: str, depth: int) -> list[Outlet]:
    """What `tee`, or any other filter, does with it. Reading the pipe itself would steal lines."""
    pattern = pipe.replace("[", "\\[")
    inputs = _ask(pid, "sh", "-c", 'find /proc/[0-9]*/fd/0 -maxdepth 0 -lname "$0"', pattern)
    for reader in (int(path.split("/")[2]) for path in inputs.split()[: bool(depth)]):
        written = "-perm", "-u+w", "-xtype", "f", "-printf", r"%p\0%l\0"
        found = _ask(reader, "find", f"/proc/{reader}/fd", *written).split("\0")
        for handle, path in zip(found[::2], found[1::2], strict=False):
            if int(os.path.basename(handle)) > 2:
                return [File(path, handle)]
        return _behind(reader, 1, depth - 1)
    return []


def _pane(pid: int, terminal: str) -> Outlet:
    variables = _ask(pid, "cat", f"/proc/{pid}/environ").split("\0")
    tmux = dict(variable.partition("=")[::2] for variable in variables).get("TMUX", "")
    socket, form = tmux.rsplit(",", 2)[0], "#{pane_tty} #{pane_pipe} #{pane_id}"
    panes = _ask(pid, "tmux", "-S", socket, "list-panes", "-a", "-F", form) if tmux else ""
    for tty, piped, id in (line.split() for line in panes.splitlines()):
        if tty == terminal and piped == "1":
            return Nowhere(f"its tmux pane, {id}, is already piped to another program")
        if tty == terminal:
            return Pane(socket, id)
    return Nowhere("its output goes to a terminal that is not a tmux pane")


def _ask(pid: int, *command: str) -> str:
    try:
        done = subprocess.run([*as_owner(pid), *command], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout)

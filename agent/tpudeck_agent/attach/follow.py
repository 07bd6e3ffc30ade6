"""The job of an attached run: print what the process that holds the chips prints.

That process is never signalled, and nothing that it writes to can fill up on our account. Our
stdout becomes the run's log, and our stderr tpudeck's own notes in it.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

from tpudeck_agent.attach import outputs
from tpudeck_agent.attach.outputs import File, Output, Pane
from tpudeck_agent.protocol.journal import HAS_ENDED
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.system import chips, files, processes

BACKLOG_LINES = 10_000
_LOOK_EVERY = 2.0
_LAST_LINES = 0.7  # seconds for them to come through
_LINGER = 2  # asked to stop because a peer's process ended, see whether ours says why
_TAIL = ("tail", "--quiet", "--sleep-interval=0.2")
# tmux holds in memory what a pane's pipe has not taken, so it never waits for us.
_PANE = """
folder=$(mktemp -d) && mkfifo "$folder/pane" || exit
tmux -S "$1" capture-pane -p -J -S "-$3" -t "$2" \\; pipe-pane -t "$2" "exec cat > '$folder/pane'" |
  sed -e :blank -e '/^[[:space:]]*$/ { $d; N; b blank' -e '}'
trap 'tmux -S "$1" pipe-pane -t "$2"' EXIT
exec 4<&0 3< "$folder/pane"
rm -r "$folder"
cat <&3 &
read -r _ <&4
"""


def main(layout: Layout) -> None:
    request = json.load(sys.stdin)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_LINGER))
    # What an earlier watcher of this run was following, if it or its host was restarted.
    notes = f"{layout.root}/watched.json"
    before = files.read(notes).get(request["run"])
    files.write(notes, {request["run"]: before or []})
    lines = BACKLOG_LINES if before is None else 0
    if before and request["once"] and not chips.holders():
        return _note(f"process {before[0]} {HAS_ENDED}")
    with contextlib.ExitStack() as readers:
        home = os.path.expanduser("~")
        if paths := [os.path.join(home, os.path.expanduser(path)) for path in request["files"]]:
            _note(f"following {', '.join(paths)}")
            _start(readers, [*_TAIL, f"--lines={lines}", "-F", "--", *paths])
        while True:
            process = [pid := _next_holder(), processes.started(pid)]
            with contextlib.suppress(OSError):
                files.write(notes, {request["run"]: process})
            _watch(pid, not paths, 0 if process == before else BACKLOG_LINES)
            if request["once"]:
                return None


def _next_holder() -> int:
    told = ""
    while not ((found := chips.holders()) and found[0].pid):
        news = "no process holds the chips"
        if found:
            news = f"no log: the chips are held by {found[0]}. Name its log with --log"
        if news != told:
            _note(told := news)
        time.sleep(_LOOK_EVERY)
    return found[0].pid


def _watch(pid: int, read: bool, lines: int) -> None:
    who, started = str(chips.describe(pid)), processes.started(pid)
    with contextlib.ExitStack() as readers:
        with contextlib.suppress(OSError):  # it has just ended
            for output in outputs.find(pid) if read else ():
                _read(readers, pid, who, output, lines)
        while started and processes.started(pid) == started:
            time.sleep(0.2)
        time.sleep(_LAST_LINES)
    _note(f"{who} {HAS_ENDED}")


def _read(readers: contextlib.ExitStack, pid: int, who: str, output: Output, lines: int) -> None:
    match output:
        case File(path, handle):
            _note(f"following {path}, the output of {who}")
            command = [*_TAIL, f"--lines={lines}", f"--pid={pid}", "-f", handle]
        case Pane(socket, id):
            _note(f"following tmux pane {id}, the output of {who}")
            command = ["sh", "-c", _PANE, "sh", socket, id, str(lines)]
        case _:
            return _note(f"no log for {who}: {output}. Name a file with `tpudeck attach --log`")
    return _start(readers, [*outputs.as_owner(pid), *command])


def _start(readers: contextlib.ExitStack, command: list[str]) -> None:
    """Start a reader in a session of its own, so that it outlasts a SIGTERM as long as we do."""
    reader = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def end() -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            reader.communicate(timeout=0.3)  # the end of its input has a pane's reader tidy up
        with contextlib.suppress(OSError):
            os.killpg(reader.pid, signal.SIGTERM)

    readers.callback(end)


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)

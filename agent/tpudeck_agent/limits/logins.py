"""See whether someone is logged in, from /proc alone.

utmp would miss an editor's or a copy's session, which has no terminal, and would count a tmux that
was forgotten.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from tpudeck_agent.protocol.layout import COMPILED
from tpudeck_agent.system import processes

_MULTIPLEXERS = ("tmux", "screen", "SCREEN")
_SERVER = "GCE_METADATA_HOST"


@dataclass(frozen=True)
class Process:
    name: str
    parent: int
    leads_a_terminal: bool
    command: str = ""


def sessions(table: Mapping[int, Process]) -> list[int]:
    """Return the first process of each login. Whoever looks into a tmux has a login besides."""

    def is_one(process: Process) -> bool:
        above = table[process.parent].name if process.parent in table else ""
        if process.name.startswith("sshd") or process.name.endswith("getty"):
            return False
        if above.startswith("sshd"):
            return f"{COMPILED} relay" not in process.command  # a cockpit or a keeper, watching
        return process.leads_a_terminal and not above.startswith(_MULTIPLEXERS)

    return [pid for pid, process in table.items() if is_one(process)]


def anyone() -> bool:
    table = {}
    for pid in processes.everyone():
        if fields := processes.stat(pid):
            leads = int(fields[processes.SESSION]) == pid and int(fields[processes.TERMINAL]) != 0
            command = _read(pid, "cmdline").replace("\0", " ")
            table[pid] = Process(_read(pid, "comm"), int(fields[processes.PARENT]), leads, command)
    return any(map(_is_on_this_host, sessions(table)))


def _is_on_this_host(pid: int) -> bool:
    """Tell apart hosts that share one kernel, by their metadata servers on loopback."""
    ours = os.environ.get(_SERVER, "")
    return not ours.startswith("127.") or f"{_SERVER}={ours}" in _read(pid, "environ").split("\0")


def _read(pid: int, name: str) -> str:
    return processes.read(pid, name).decode(errors="replace").strip()

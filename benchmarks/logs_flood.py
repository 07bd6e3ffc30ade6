"""The cockpit's log screen under a flood, beside a stock RichLog, each through a real pty.

Real: the cockpit, the keeper, the archive, an SSH connection and a relay process for each host, and
the agent's server and journal. Simulated: the cloud, and the trainers with the rest of each agent,
for which see logs_hosts.py. The peer runs first, on an otherwise idle machine.
"""

import contextlib
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from harness import emulated_cloud, print_header, print_row, with_fleet
from terminal import Terminal, percentile

from tpudeck.model.log_entries import LogFilter
from tpudeck_agent.system.units import AGENT

_PEER_SECONDS = 60
_WARM = 0.25  # the share of the run after which memory should be flat


def compare(hosts, rate, seconds, keeper):
    print_header(
        *("Lines/s", "Hosts", "Shown in", "Taken/s", "Lost", "Key p50", "Key p95", "Ratio"),
        *("CPU", "MB: warm, last, most", "Most behind"),
    )
    sizes = (hosts, rate, seconds), (max(hosts // 8, 1), rate // 10, max(seconds // 10, 20))
    for some, offered, seconds in sizes:
        peer, taken = _peer(offered, min(seconds, _PEER_SECONDS))
        print_row(f"{offered:,}", "", "RichLog", f"{taken:,.0f}", "", *peer.cells(peer), "")
        ours, taken, lost, behind = _cockpit(some, offered, seconds, keeper)
        figures = f"{taken:,.0f}", str(lost), *ours.cells(peer), f"{behind:.1f} s"
        print_row(f"{offered:,}", str(some), "tpudeck", *figures)


class Typist:
    """Presses a key a few times a second, at moments that no timer can be in step with."""

    def __init__(self, terminal, seconds, press):
        self.waits, self.megabytes = [], []
        began, cpu = time.monotonic(), terminal.cpu_seconds()
        while time.monotonic() - began < seconds:
            terminal.idle(random.uniform(0.2, 0.5))
            self.waits.append(press(len(self.waits) + 1))
            self.megabytes.append(terminal.megabytes())
        self.seconds = time.monotonic() - began
        self.cpu = (terminal.cpu_seconds() - cpu) / self.seconds

    def cells(self, peer):
        p50, p95 = (percentile(self.waits, percent) for percent in (50, 95))
        sizes = self.megabytes
        sizes = sizes[int(len(sizes) * _WARM)], sizes[-1], max(sizes)
        return [
            *(f"{wait * 1000:.0f} ms" for wait in (p50, p95)),
            f"{p95 / percentile(peer.waits, 95):.2f}",
            f"{self.cpu:.0%}",
            ", ".join(f"{size:.0f}" for size in sizes),
        ]


def _peer(rate, seconds):
    command = [sys.executable, str(Path(__file__).with_name("logs_richlog.py")), str(rate)]
    with Terminal(command) as terminal:
        terminal.until("0 keys")
        typist = Typist(terminal, seconds, lambda n: terminal.press("w", f"{n} keys"))
        return typist, int(re.search(r"(\d+) lines", terminal.text)[1]) / typist.seconds


def _cockpit(hosts, rate, seconds, keeper):
    each, lags = round(rate / hosts * seconds), [0.0]

    def press(count):
        """`w` wraps, or stops, so every line is drawn again while the screen goes on following."""
        wait = terminal.press("w", lambda text: ("wrapped" in text) == count % 2)
        if shown := re.findall(r" #(\d+)", terminal.text):
            lags.append(min(time.time() - start, seconds) - int(shown[-1]) / each * seconds)
        return wait

    def finished(text):
        return re.search(rf"\N{{MULTIPLICATION SIGN}}{hosts} .* #{each - 1}\b", text)

    with (
        emulated_cloud() as emulator,
        _simulated(emulator, hosts, each, rate / hosts, keeper) as start_file,
        Terminal([sys.executable, "-m", "tpudeck_tui"]) as terminal,
    ):
        terminal.until("box", timeout=120)
        terminal.idle(2)
        terminal.send("l")
        terminal.until(f"\N{MULTIPLICATION SIGN}{hosts} ", timeout=120)
        terminal.idle(3)
        start_file.with_name("draft").write_text(str(start := time.time() + 1))
        start_file.with_name("draft").replace(start_file)
        terminal.until(" #")
        typist = Typist(terminal, seconds, press)
        if "wrapped" in terminal.text:
            terminal.send("w")
        terminal.until(finished, timeout=10 * seconds)
        taken = hosts * each / max(time.time() - start, seconds)
        return typist, taken, with_fleet(lambda fleet: _lost(fleet, hosts, each)), max(lags)


@contextlib.contextmanager
def _simulated(emulator, hosts, each, rate, keeper):
    def tpudeck(*words):
        command = [sys.executable, "-m", "tpudeck_tui", *words]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(f"tpudeck {words[0]} failed: {done.stderr}")

    tpudeck("up", "box", "-a", f"v4-{8 * hosts}", "--zone", "us-central2-b")
    tpudeck("run", "box", "sleep infinity")
    start_file = emulator.directory.parent / "start"
    roots = emulator.directory.glob("hosts/*/home/*/.tpudeck")
    program = Path(__file__).with_name("logs_hosts.py")
    command = map(str, [sys.executable, program, each, rate, start_file, *roots])
    with subprocess.Popen(list(command), stdout=subprocess.PIPE) as stand_in:
        try:
            stand_in.stdout.readline()
            tpudeck("ssh", "box", f"sudo systemctl stop {AGENT}", "-w", "all")
            tpudeck("keeper", "start" if keeper else "stop")
            yield start_file
        finally:
            stand_in.kill()


async def _lost(fleet, hosts, each):
    """Count in the archive alone, so that nothing is fetched now to make up for a loss."""
    run, due = (await fleet.status("box", prices=False)).run, [0] * hosts
    scrollback, _ = fleet.run_logs.browse(run.id, hosts, LogFilter())
    async for entries in scrollback.everything():
        for entry in entries:
            if entry.stream == "stderr":
                if not entry.text.endswith(f" #{due[entry.worker]}"):
                    sys.exit(f"Worker {entry.worker}'s line {due[entry.worker]} is out of place.")
                due[entry.worker] += 1
    return hosts * each - sum(due)

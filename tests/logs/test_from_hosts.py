"""The real path: agents on emulated hosts, SSH or a bucket, and the commands."""

import gzip
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import aclosing
from types import SimpleNamespace

from msgspec.structs import replace

from tests.library.values import RECORD
from tests.support.lab import ZONE
from tests.support.screen import shows
from tests.support.waiting import eventually
from tpudeck import RunSpec, SliceSpec
from tpudeck.agents.bucket_logs import fetch
from tpudeck.store.runs import RunStore
from tpudeck_tui.cockpit.app import Cockpit

ODD = r"""
echo "$(date '+%F %T.%N') pid=$$ hello"
printf '\033]0;title\007\033[31mred\033[0m [bold]x\n'
echo "step 1 | loss 2.$((TPUDECK_WORKER == 2))"
"""


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tpudeck_tui", *arguments]
    subprocess.run(command, stdout=theirs, env={**os.environ, "NO_COLOR": "", **env}, check=True)
    printed = os.read(ours, 1 << 16).decode()
    for end in (ours, theirs):
        os.close(end)
    return printed


def test_a_terminal_gets_folded_colours_and_a_pipe_every_plain_line(lab):
    lab.up("box", "v4-32")
    lab("run", "box", ODD, "--no-recover")
    piped = lab("logs", "box", "--all").stdout
    assert piped.count("| red [bold]x\n") == 4 and "\x1b" not in piped
    folded = [line[9:] for line in lab("logs", "box", "--fold", "-n", "5").stdout.splitlines()]
    assert len(folded) == 5
    assert "w2  ≠ step 1 | loss 2.1" in folded
    assert sum(line.startswith("\N{MULTIPLICATION SIGN}4 ") for line in folded) == 3
    assert len(lab.logs("box", "--fold", "-w", "1-2")) == 10
    shown = on_a_terminal("logs", "box")
    assert shown.count("\x1b[31mred\x1b[0m [bold]x") == 1 and "title" not in shown
    assert "\x1b" not in on_a_terminal("logs", "box", NO_COLOR="1")
    assert "Its last is 3" in lab("logs", "box", "-w", "4", expect=2).stderr


async def test_the_last_lines_come_before_the_rest_and_dropped_connections_lose_none(lab, fleet):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    wait = 'until [ -e "$BUCKET_MOUNT/go" ]; do sleep 0.05; done'
    command = f'seq 40000; touch "$BUCKET_MOUNT/printed"; {wait}; seq 40001 80000'
    view = await fleet.run("box", RunSpec(command, recover=False))

    async def last(count):
        return [line.text async for batch in fleet.logs(view, last=count) for line in batch]

    await eventually((lab.bucket / "printed").exists, "the first half")
    await eventually(lambda: _ends_with(last(2), ["39999", "40000"]), "the last lines")
    (journal,) = await fleet._services.archive.journals(view.run.id)
    assert journal.copied < 40000 <= journal.head and journal.skew == 0

    seen = []
    async with aclosing(fleet.logs(view, follow=True)) as batches:
        async for batch in batches:
            seen += [line.text for line in batch if line.stream == "stdout"]
            if len(seen) >= 40000:
                (lab.bucket / "go").touch()
                (await fleet._services.workers()).close()
    assert seen == [str(number) for number in range(1, 80001)]


async def test_the_cockpit_fills_in_a_long_log_from_hosts_whose_clocks_are_out(
    lab, fleet, monkeypatch
):
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    wait = 'until [ -e "$BUCKET_MOUNT/go" ]; do sleep 0.05; done'
    together = 'touch "$BUCKET_MOUNT/at$TPUDECK_WORKER"; until [ -e "$BUCKET_MOUNT/at0"'
    together += ' -a -e "$BUCKET_MOUNT/at1" ]; do sleep 0.05; done; sleep 1'
    command = f'{wait}; seq -f "line %g." 9; {together}; seq -f "line %g." 10 20000;'
    command += ' touch "$BUCKET_MOUNT/$TPUDECK_WORKER"; sleep 600'
    view = await fleet.run("box", RunSpec(command, recover=False))
    await fleet.keeper.stop()
    (lab.bucket / "go").touch()
    await eventually(lambda: all((lab.bucket / w).exists() for w in "01"), "the lines")
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 120)
    async with Cockpit(fleet).run_test() as pilot:
        await shows(pilot.app, "box")
        await pilot.press("l")
        await shows(pilot.app, "line 20000.")
        await pilot.press("g")
        await shows(pilot.app, "\N{MULTIPLICATION SIGN}2 ▏line 3.")
    journals = await fleet._services.archive.journals(view.run.id)
    assert all(-150 < journal.skew < -90 for journal in journals)


async def _ends_with(lines, expected):
    return await lines == expected


async def test_lines_in_a_bucket_are_merged_by_the_buckets_clock(hosts, tmp_path, monkeypatch):
    now, stored = time.time() - 100, {}

    def upload(worker, skew, lines, at):
        records = hosts.records(worker, [(0, text) for _, text in lines])
        records = [(r[0], now + t + skew, *r[2:]) for r, (t, _) in zip(records, lines, strict=True)]
        content = {"format": 1, "records": records, "sent": now + at + skew}
        name = f"logs/run1/{now + at + skew:012.0f}.disk{worker}.{worker}.{records[-1][0]}"
        stored[name] = gzip.compress(json.dumps(content).encode()), int((now + at + 0.1) * 1e6)

    def listing(prefix, start=""):
        return {name: generation for name, (_, generation) in stored.items() if name >= start}

    bucket = SimpleNamespace(listing=listing, read=stored.get)
    monkeypatch.setattr("tpudeck.store.runs.BucketBlobs", lambda *_: bucket)
    services = SimpleNamespace(archive=hosts.archive, runs=RunStore(tmp_path))
    record = replace(RECORD, id="run1", bucket="gs://lab")
    upload(0, 0, [(1, "a"), (5, "c")], at=10)
    upload(1, -1000, [(3, "b"), (7, "d")], at=10)
    await fetch(services, record)
    upload(1, -1000, [(12, "e")], at=20)
    upload(0, 0, [(14, "f")], at=20)
    await fetch(services, record)
    assert await hosts.texts() == list("abcdef")

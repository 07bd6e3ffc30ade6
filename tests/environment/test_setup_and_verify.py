from contextlib import chdir

import pytest

from tpudeck import Conflict, HostError, RunSpec, environment
from tpudeck.hosts import programs
from tpudeck.hosts.bundle import Bundle, bundle

PYTHON = "~/.tpudeck/env/bin/python"


async def test_setup_is_safe_to_repeat_and_verify_counts_every_workers_devices(box, fleet, wheels):
    wheels.publish("tokens", "1")
    said = box("setup", "box", "--pip", "tokens").stderr
    assert "installing tokens" in said and "box is set up" in said
    (answer,) = await fleet.hosts.execute("box", f"{PYTHON} -c 'import tokens'")
    assert (answer.workers, answer.status) == ((0, 1), 0)

    heard = []
    await environment.setup(fleet, "box", "tokens", say=heard.append)
    assert heard and all(line.endswith(": the environment is up to date") for line in heard)
    with pytest.raises(HostError, match=r"(?s)failed on workers 0-1 of box.*tokenz"):
        await environment.setup(fleet, "box", "tokenz")
    (local := wheels.folder / "mine.txt").write_text("tokens")
    with chdir(local.parent), pytest.raises(HostError, match=r"mine\.txt is on this machine"):
        await environment.setup(fleet, "box", "-r mine.txt")

    result = box.json("verify", "box")
    assert result["ok"] and [(w["devices"], w["total"]) for w in result["workers"]] == [(1, 2)] * 2

    wheels.publish("tokens", "2")
    stray = f"~/.local/bin/uv pip install -p {PYTHON} --no-index -f {wheels.folder} tokens==2"
    await fleet.hosts.execute("box", stray, [1])
    assert "tokens is 1 on worker 0 and 2 on worker 1." in box("verify", "box", expect=1).stdout


async def test_neither_disturbs_a_trainer(box, fleet):
    await environment.setup(fleet, "box")
    await fleet.hosts.execute(
        "box", "sleep 600 <../../dev/accel0 >/dev/null 2>&1 & echo $! >pid", [1]
    )
    with pytest.raises(Conflict, match=r"chips of worker 1 of box are in use.*sleep 600"):
        await environment.verify(fleet, "box")
    await fleet.hosts.execute("box", 'kill "$(cat pid)"', [1])

    await fleet.run("box", RunSpec("sleep 600", recover=False))
    await environment.setup(fleet, "box")  # nothing new is asked for
    with pytest.raises(HostError, match="would change under a live run"):
        await environment.setup(fleet, "box", "anything")
    with pytest.raises(Conflict, match="has a live run"):
        await environment.verify(fleet, "box")


async def test_a_host_is_sent_the_programs_and_keeps_the_agent_that_it_has(box, fleet, monkeypatch):
    await environment.setup(fleet, "box")
    roots = list(box.emulator.directory.glob("hosts/*/home/*/.tpudeck"))
    assert [root.stat().st_mode & 0o777 for root in roots] == [0o700] * 2
    assert not any((root / "current").exists() for root in roots)

    await fleet.run("box", RunSpec("sleep 600", recover=False))
    newer = Bundle("0123456789abcdef", bundle().data)
    monkeypatch.setattr(programs, "bundle", lambda: newer)
    await environment.setup(fleet, "box")
    for root in roots:
        assert (root.parent / newer.folder / "agent.pyz").exists()
        assert (root / "current").resolve().name == bundle().digest

"""Each launch with a command is a run of its own, and only an asked-for one is continued."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from tpudeck import Conflict, Fleet, InvalidInput, NotFound, RunSpec
from tpudeck.launch import dispatch, names
from tpudeck_tui.cli.run_options import with_flags

NAME = "$TPUDECK_RUN"


@pytest.mark.parametrize("name", ["", "..", "a/b", "-rf", "two words", "x" * 64, "a\n"])
def test_a_name_that_is_unsafe_in_a_path_is_refused(name):
    with pytest.raises(InvalidInput, match="cannot name a run"):
        RunSpec("true", name=name).check()


def test_either_flag_overrides_what_a_file_or_the_last_launch_said():
    resumed = with_flags(RunSpec("true", name="filed"), {"resume": "old"})
    renamed = with_flags(RunSpec("true", resume="last"), {"run_name": "new"})
    assert (resumed.name, resumed.resume, renamed.name, renamed.resume) == (
        None,
        "old",
        "new",
        None,
    )
    with pytest.raises(InvalidInput, match="not both"):
        with_flags(RunSpec("true"), {"run_name": "new", "resume": "old"}).check()


async def test_a_command_starts_a_new_run_and_the_rest_continue_it_until_it_succeeds(box):
    lab, done = box.lab, box.lab.bucket / "done"
    first = await box.run(NAME)
    second = await box.run(NAME, '[ -e "$BUCKET_MOUNT/done" ] || sleep 600')
    assert len({first, second, "box"}) == 3
    assert any(second in line for line in box.said)

    lab("run", "box", "--replace")
    assert await box.seen() == second
    assert await box.after_a_preemption() == second
    await box.fleet.keeper.stop()  # so that only the hosts know of the success
    done.touch()
    lab("restart", "box", "--yes")
    assert await box.seen() == second

    names = {first, second}
    for again in ("restart", "box", "--yes"), ("run", "box"):
        lab("wait", "box")
        said = lab(*again).stderr
        name = await box.seen()
        assert name not in names
        assert "succeeded, so this" in said and f"The new run is called {name}." in said
        names.add(name)


async def test_a_run_is_resumed_only_by_name_once_and_with_what_it_started_from(box, code):
    fleet, shown = box.fleet, f"{NAME} $(bash train.sh) $RATE $(<made)"
    options = {"sync": str(code), "env": {"RATE": "3"}, "setup": "echo set up > made"}
    assert await box.run(shown, name="exp", **options) == "exp first 3 set up"
    (code / "train.sh").write_text("echo second\n")
    await box.up("other")

    with pytest.raises(Conflict, match="--resume exp"):
        await box.run(NAME, name="exp")
    with pytest.raises(NotFound, match=r"Did you mean exp\?"):
        await box.run(NAME, resume="exq")
    with pytest.raises(Conflict, match="live on box"):
        await box.run(NAME, on="other", resume="exp")
    assert (await fleet.status("box", prices=False)).run.state == "running"

    await fleet.kill("box")
    assert await box.run(shown, on="other", resume="exp") == "exp first 3 set up"
    with pytest.raises(Conflict, match="live on other"):
        await fleet.restart("box")
    assert "live on other" in box.lab("run", "box", expect=1).stderr

    await fleet.down("other")
    box.lab("run", "box", "--resume", "exp")
    assert await box.seen() == "exp first 3 set up"
    box.lab("run", "box", "--replace")
    assert await box.seen() == "exp second 3 set up"


@pytest.mark.parametrize("bucket", [None, "gs://emulated-bucket"])
async def test_of_two_launches_that_ask_for_one_name_at_once_one_is_refused(
    box, bucket, tmp_path, monkeypatch
):
    """With a bucket, they come from two machines."""
    reserved, both_checked = names.reserved, asyncio.Barrier(2)

    @asynccontextmanager
    async def together(*arguments):
        await both_checked.wait()
        async with reserved(*arguments):
            yield

    monkeypatch.setattr(names, "reserved", together)
    monkeypatch.setattr(dispatch, "ensure_keeper", lambda *_: asyncio.sleep(0))
    if bucket:
        monkeypatch.setenv("TPUDECK_HOME", str(tmp_path / "theirs"))
    await box.up("other")
    spec = RunSpec("sleep 600", name="exp", bucket=bucket)
    async with Fleet() as second:
        launches = box.fleet.run("box", spec), second.run("other", spec)
        outcomes = await asyncio.gather(*launches, return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Conflict", "SliceView"]


async def test_a_run_named_after_its_slice_keeps_that_name(box):
    await box.run(NAME)
    (record,) = await (runs := box.fleet._services.runs).all()
    await runs.update(record.id, lambda r: replace(r, name="box", code=None))
    box.lab("run", "box", "--replace")
    assert await box.seen() == "box"

"""A runner serves several launches only while nothing of the last one can be left."""

import psutil

from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import RunSpec, SliceSpec

# Out of the process group, orphaned, and without the runner's lock.
STRAY = (
    "python3 -IS -c \"import subprocess as s; print(s.Popen(['sleep', '600'],"
    ' start_new_session=True).pid)" > "$BUCKET_MOUNT/stray"'
)
REPORT = 'echo "$PPID $(<edit)" > draft; mv draft "$BUCKET_MOUNT/$EDIT"; exec sleep 600'


async def test_an_edit_reuses_the_runner_unless_something_strayed(lab, fleet, tmp_path):
    async def launch(edit, first=":"):
        (code / "edit").write_text(edit)
        spec = RunSpec(f"{first}; {REPORT}", str(code), env={"EDIT": edit}, recover=False)
        await fleet.run("box", spec, replace=True)
        await eventually((lab.bucket / edit).exists, f"the trainer of {edit}")
        runner, seen = (lab.bucket / edit).read_text().split()
        assert seen == edit
        return psutil.Process(int(runner))

    (code := tmp_path / "code").mkdir()
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    runner = await launch("one")
    descriptors = runner.num_fds()
    assert await launch("two", STRAY) == runner
    await eventually(lambda: runner.num_fds() <= descriptors, "its old pipes to be closed")

    stray = 'if grep -qs sleep "/proc/$(<"$BUCKET_MOUNT/stray")/cmdline"; then echo alive >edit; fi'
    assert (lab.bucket / "stray").read_text().strip().isdigit()
    fresh = await launch("three", stray)
    assert fresh != runner

    (root,) = lab.emulator.directory.glob("hosts/*/home/*/.tpudeck")
    (root / "upgraded").symlink_to((root / "current").readlink())
    (root / "upgraded").replace(root / "current")
    last = await launch("four")
    assert last != fresh

    await fleet.kill("box")
    await eventually(lambda: not (root / "standby.lock").exists(), "the runner's dismissal")
    await eventually(lambda: not last.is_running(), "the runner to leave")

import pytest

from tests.support.kube.fixtures import kube  # noqa: F401
from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import RunSpec, SliceSpec


class Launcher:
    """Launches commands that write down what they see, on slices of one host."""

    def __init__(self, lab, fleet):
        self.lab, self.fleet, self.note = lab, fleet, lab.bucket / "seen"

    async def up(self, name="box"):
        await self.fleet.up(SliceSpec(name, "v4-8", (ZONE,)))

    def spec(self, shown, then="sleep 600", **options):
        draft = '"$BUCKET_MOUNT/draft"'
        return RunSpec(
            f'echo {shown} > {draft}; mv {draft} "$BUCKET_MOUNT/seen"; {then}', **options
        )

    async def run(self, shown, then="sleep 600", on="box", **options):
        """Returns what the shell makes of `shown` on the host."""
        self.said = []
        spec = self.spec(shown, then, **options)
        await self.fleet.run(on, spec, replace=True, say=self.said.append)
        return await self.seen()

    async def seen(self):
        await eventually(self.note.exists, "the command's note", 90)
        text = self.note.read_text().strip()
        self.note.unlink()
        return text

    async def after_a_preemption(self, name="box"):
        self.lab.emulator.preempt(name, notice=False)
        text = await self.seen()

        async def is_recovered():  # with a bucket, the hosts start before the keeper has seen them
            return (await self.fleet.status(name, prices=False)).run.state != "recovering"

        await eventually(is_recovered, "the keeper to finish the recovery")
        return text


@pytest.fixture
async def box(lab, fleet):
    await (launcher := Launcher(lab, fleet)).up()
    return launcher


@pytest.fixture
def code(tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "train.sh").write_text("echo first\n")
    return folder

"""A budget through a night in which nobody watches. The slice costs $16 an hour."""

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, REF
from tests.spend.world import HOUR, MINUTE, START, World
from tpudeck import AuthError
from tpudeck.model.runs import Budget
from tpudeck.recovery import budget_from_ledger


@pytest.fixture
async def world(tmp_path, monkeypatch):
    yield (world := World(tmp_path, monkeypatch))
    await world.end()


class Night:
    """A run with a budget, which its hosts last reported on half an hour after its launch."""

    async def begin(self, world, budget=1000, state="ready"):
        self.world, self.laptop, self.taken, self.asked = world, await world.machine(), None, 0
        self.services = self.laptop.services
        self.services.providers.of_hosts = lambda _: self
        slice = world.create(state=state)
        await self.laptop.look()
        await world.watch(30 * MINUTE, self.laptop)
        spent = 8 if state == "ready" else 0
        allowance = Budget(budget, {REF.zone: 16.0}, spent=spent, at=world.now)
        record = replace(RECORD, created=START, slice=slice, budget=allowance)
        await self.services.runs.add(record)
        return self

    async def preempted_at(self, slice, since):
        self.asked += 1
        if self.taken is None:
            raise AuthError("Could not read the audit log.")
        return self.taken

    async def wake(self, **options):
        seen = await self.services.inventory.get(REF)
        record = await self.services.runs.get(RECORD.id)
        return await budget_from_ledger.after_loss(self.services, record, seen, **options)

    async def notices(self):
        return [event.text for event in await self.services.archive.events(RECORD.id)]


@pytest.mark.parametrize("reported", [False, True])
async def test_a_dated_preemption_is_charged_up_to_it_and_the_rest_of_the_night_is_not(
    world, reported
):
    night = await Night().begin(world)
    night.taken, world.now = world.now + 2 * HOUR, world.now + 9 * HOUR
    world.set("box", "preempted")
    assert (await night.wake(reported=reported)).budget.spent == 8 + 32
    total = await night.laptop.total()
    assert (total.usd, total.possible_usd, await night.notices()) == (40, 0, [])


@pytest.mark.parametrize("hours", [0.025, 9])
async def test_an_undated_one_is_charged_until_it_is_first_seen_and_no_longer(world, hours):
    night = await Night().begin(world)
    world.now += hours * HOUR
    world.set("box", "preempted")
    await night.laptop.look()  # by `tpudeck list`, with no keeper until the next day
    for _ in range(2):
        world.now += 24 * HOUR
        assert (await night.wake()).budget.spent == pytest.approx(8 + 16 * hours)
    assert night.asked == 1


async def test_a_guess_ends_at_the_cap_and_is_said_to_be_one(world):
    night = await Night().begin(world, budget=50)
    world.now += 9 * HOUR
    world.set("box", "preempted")
    record = await night.wake()
    assert (record.budget.spent, record.exhausted) == (50, True)
    (notice,) = await night.notices()
    assert "$42.00. Less may have been billed" in notice


async def test_hosts_that_reported_to_a_bucket_are_believed_over_a_guess(world):
    night = await Night().begin(world)
    world.now += 9 * HOUR
    world.set("box", "preempted")
    assert (await night.wake(reported=True)).budget.spent == 8


async def test_a_slice_that_was_deleted_unseen_is_not_said_to_have_spent_its_budget(world):
    night = await Night().begin(world, budget=50)
    world.now += 9 * HOUR
    world.slices.clear()
    assert (await night.wake()).budget.spent == 8


async def test_a_report_that_is_read_only_on_waking_does_not_hide_the_night(world):
    night = await Night().begin(world)
    world.now += 3 * HOUR
    world.set("box", "preempted")
    await night.services.runs.update(
        RECORD.id, lambda r: replace(r, budget=replace(r.budget, spent=8.1, at=world.now))
    )
    assert (await night.wake()).budget.spent == 8 + 48


async def test_a_slice_that_came_and_was_preempted_in_one_night_is_charged(world):
    night = await Night().begin(world, state="creating")
    night.taken, world.now = world.now + 3 * HOUR, world.now + 9 * HOUR
    world.set("box", "preempted")
    assert (await night.wake()).budget.spent == 48


async def test_a_week_that_began_with_a_stop_is_not_charged_at_a_later_preemption(world):
    night = await Night().begin(world)
    world.set("box", "stopped")
    await night.laptop.look()
    world.now += 168 * HOUR
    world.set("box", "ready")
    await night.laptop.look()
    world.now += HOUR
    world.set("box", "preempted")
    assert (await night.wake()).budget.spent == 8 + 16

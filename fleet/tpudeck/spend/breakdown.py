"""Where one run's money went, and what finishing it would cost."""

import asyncio
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from tpudeck.agents.bucket_logs import fetch_events
from tpudeck.agents.log_copy import catch_up
from tpudeck.errors import CloudError
from tpudeck.logs.metrics import RunMetrics
from tpudeck.model.runs import RunRecord
from tpudeck.model.spend import Amount, RunCost
from tpudeck.services import Services
from tpudeck.spend import days, goodput, runs
from tpudeck.spend.days import FOREVER, ms
from tpudeck.spend.intervals import Stretch
from tpudeck.spend.tariff import Tally, Tariff


async def run_cost(
    services: Services, record: RunRecord, metrics: RunMetrics, ask_workers: bool
) -> RunCost:
    await catch_up(services, record, over_ssh=ask_workers)
    with suppress(CloudError):
        await fetch_events(services, record)
    await services.prices.load()
    tariff, events = services.prices.tariff, await services.archive.events(record.id)
    read = await metrics.read()
    billed, now = await runs.billed(services, record), days.now() / 1000
    steps = await asyncio.to_thread(goodput.attempts, read, events)
    arrivals = {stretch.life: stretch.start / 1000 for stretch in reversed(billed)}.values()
    uses = await asyncio.to_thread(goodput.uses, steps, events, arrivals, now)
    parts = split(tariff, billed, uses) if steps else {}
    left = seconds = usd = None
    if steps and not record.ended and (planned := record.status.total_steps):
        left = max(planned - steps[max(steps)][-1][1], 0)
        if (pace := goodput.seconds_a_step(steps)) is not None:
            seconds, rate = left * pace, services.prices.rate(record.slice)
            usd = None if rate is None else rate * ms(seconds) / Decimal(days.HOUR)
    total = runs.total(tariff, billed).amount()
    return RunCost(record.id, record.name, total, parts, left, seconds, usd)


def split(
    tariff: Tariff, billed: Sequence[Stretch], uses: Sequence[tuple[float, goodput.Use]]
) -> dict[str, Amount]:
    """Every billed millisecond goes to one use, so the parts add up to the whole."""
    edges = [0, *(ms(at) for at, _ in uses), FOREVER]
    names: list[goodput.Use] = ["setup", *(use for _, use in uses)]
    tallies = {use: Tally() for use in goodput.USES}
    for stretch in billed:
        at = bisect_right(edges, stretch.start) - 1
        while edges[at] < stretch.end:
            tariff.add(tallies[names[at]], stretch, (edges[at], edges[at + 1]))
            at += 1
    return {use: tally.amount() for use, tally in tallies.items()}

"""How long spend takes to show, on a year of history for 1,000 slices.

Every slice is preempted and recreated once a day, which makes 365,000 intervals. The peer is the
plain way to answer the same question: read every row of the ledger, and add them up.
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections import defaultdict
from decimal import Decimal

from harness import emulated_cloud, print_conditions, print_header, print_row
from terminal import Terminal

from tpudeck import Fleet, Settings
from tpudeck.cloud.provider import Listing
from tpudeck.overview.cost import CostMonitor
from tpudeck.services import Services
from tpudeck.spend import days, ledger
from tpudeck.spend.days import DAY, HOUR
from tpudeck.spend.intervals import SEEN


async def write_history(services, project):
    await services.prices.refresh()
    stock = await services.inventory.refresh(project)
    born = days.ms(min(known.slice.created for known in stock.known))

    def write(db):
        running = ledger.running(db, project)
        for day in range(365, 0, -1):
            past = (
                interval._replace(
                    incarnation=f"day-{day}", rate=interval.rate or "9.6", owner=f"user-{n % 25}"
                ).during(start := born - (day + 1) * DAY + n * 60_000, start + 23 * HOUR, SEEN)
                for n, interval in enumerate(running)
            )
            ledger.rewrite(db, {}, past)

    await services.database.write(write)
    return Listing(tuple(known.slice for known in stock.known))


def full_scan(db):
    """This month's totals by slice and by day."""
    since, slices, by_day = days.Calendar(None).span("month", days.now())[0], {}, defaultdict(int)
    for name, rate, start, end in db.execute("SELECT name, rate, start, end FROM stretches"):
        usd = Decimal(rate or 0) * (end - start) / HOUR
        by_day[start // DAY] += usd
        slices[name] = slices.get(name, 0) + usd * (end > since)
    return slices, by_day


def print_times(what, seconds):
    figures = (figure(seconds) for figure in (statistics.median, min, max))
    print_row(what, *(f"{1000 * each:,.3f} ms" for each in figures))


async def timed(what, work, trials):
    seconds = []
    for _ in range(trials):
        began = time.perf_counter()
        await work()
        seconds.append(time.perf_counter() - began)
    print_times(what, seconds)


async def statement(period="month", by="slice"):
    async with Fleet() as fleet:
        await fleet.spend.statement(period, by)


async def measure(trials):
    services = Services(settings := Settings.load())
    listing = await write_history(services, project := settings.require_project())
    monitor = CostMonitor(services, None)

    async def summed_again(period):
        await services.database.query("DELETE FROM books WHERE period = ?", period)
        await statement(period)

    async def cost():
        monitor.cost()

    async def list_slices(_):
        return listing

    print_header("", "Median", "Least", "Most")
    await timed("Peer: a full scan", lambda: services.database.read(full_scan), trials)
    await timed("This month, after spend.toml changes", lambda: summed_again("month"), trials)
    await timed("The year, after spend.toml changes", lambda: summed_again("all"), trials)
    await timed("This month's statement, from a new Fleet", statement, trials)
    await timed("The year's statement, from a new Fleet", lambda: statement("all"), trials)
    await timed("The meter's first reading", lambda: CostMonitor(services, None).refresh(), trials)
    await monitor.refresh()
    await timed("The meter's total, for a snapshot", cost, trials)
    next(iter(services.providers)).list_slices = list_slices
    await timed("Recording a listing", lambda: services.inventory.refresh(project), trials)
    await services.close()


def open_the_screen(trials):
    """In a new cockpit each time, from the key to the repaint that has its figures."""
    seconds = []
    for _ in range(trials):
        with Terminal([sys.executable, "-m", "tpudeck_tui"]) as terminal:
            terminal.until("this month")
            terminal.idle(2)
            seconds.append(terminal.press("$", shows="Projected"))
    print_times("The spend screen, from its key", seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    print_conditions(trials)
    with emulated_cloud() as emulator:
        emulator.populate(1000)
        asyncio.run(measure(trials))
        open_the_screen(trials)

"""With no bucket, the keeper copies an ended run's logs and files, and tells the hosts so."""

import asyncio
import json
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tpudeck.errors import NotFound, TpudeckError
from tpudeck.guards import placing
from tpudeck.logs.copying import catch_up
from tpudeck.model.runs import RunRecord
from tpudeck.runs import status, timeline
from tpudeck.services import Services, quiet
from tpudeck.tasks import in_thread
from tpudeck_agent.layout import ROOT, Layout
from tpudeck_agent.wire import Report

_AT_ONCE = 8


def is_owed(record: RunRecord) -> bool:
    awaited = record.guarded and record.bucket is None and record.slice.state == "ready"
    return awaited and record.ended and record.secured != record.epoch and not record.deleting


async def secure(services: Services, record: RunRecord, answers: status.Answers) -> None:
    """Raises if any worker's share is not safe, once the others' are."""
    from tpudeck.hosts import transfers  # asyncssh is slow to import

    pool, slots = (await services.workers()).ssh, asyncio.Semaphore(_AT_ONCE)
    reports = [answer.report for answer in status.on_the_run(record, answers) if answer.report]
    paths, folder = record.spec.collect, Path(record.spec.collect_to or ".")

    async def sign(report: Report, done: bool) -> None:
        receipt = shlex.quote(json.dumps({"job": report.job, "done": done}))
        script = f"echo {receipt} > {Layout(ROOT).receipt(record.id)}"
        await pool.run(record.slice, report.worker, script)

    async def collect(report: Report, staged: Path) -> None:
        target = staged / f"worker-{report.worker}" if record.slice.hosts > 1 else staged
        async with slots:
            with suppress(NotFound):  # the hosts see for themselves whether nobody has a path
                await transfers.collect(pool, record.slice, report.worker, paths, target, quiet)

    await asyncio.gather(*(sign(report, False) for report in reports))
    outcomes, landed = list[BaseException | None](), folder
    if paths:
        try:
            with placing.staging(folder, record.id) as staged:
                copies = [collect(report, staged) for report in reports]
                outcomes += await asyncio.gather(*copies, return_exceptions=True)
                aside = placing.own_folder(folder, record.name, record.id)
                landed = await in_thread(lambda: placing.place(staged, folder, aside))
        except OSError as error:
            outcomes.append(TpudeckError(f"Could not write in {folder}: {error}."))
    if problems := [*filter(None, outcomes), *await catch_up(services, record)]:
        if paths:
            text = f"Its files are not collected yet, and the slice is still billed: {problems[0]}"
            once = f"uncollected.{record.epoch}"
            await timeline.note(services, record, "idle", text, once=once, by="keeper")
        raise problems[0]
    if paths:
        text, once = f"Collected its files in {landed}", f"collected.{record.epoch}"
        text += f", since {folder} has others of the same names" * (landed != folder)
        await timeline.note(services, record, "collected", text, once=once, by="keeper")
    await asyncio.gather(*(sign(report, True) for report in reports))
    await services.runs.update(record.id, lambda r: replace(r, secured=record.epoch))

"""Copy journals from the workers into the archive, resuming with no gap and no repeat."""

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, Self

from tpudeck.agents.bucket_logs import fetch
from tpudeck.errors import CloudError, DiskFull, HostError, TpudeckError
from tpudeck.logs.archive import TIMELINE, Source
from tpudeck.logs.chunks import Journal
from tpudeck.logs.pacing import poll_interval
from tpudeck.model.runs import RunRecord
from tpudeck.services import Services
from tpudeck_agent.protocol import layout
from tpudeck_agent.protocol.journal import Record

if TYPE_CHECKING:
    from tpudeck.hosts.agent_client import AgentClient

_LONG_POLL = 30.0
_FULL_BATCH_CHARS = 128 * 1024  # a batch as large suggests that more is waiting
_SILENCE = 8.0


class _Copier:
    def __init__(self, services: Services, agent: "AgentClient", source: Source) -> None:
        self._archive, self._agent, self._source = services.archive, agent, source
        self._name = source.run + layout.TIMELINE if source.worker == TIMELINE else source.run
        self.journal = Journal()

    @classmethod
    async def open(cls, services: Services, record: RunRecord, worker: int) -> Self:
        agent = await (await services.workers()).agent(record.slice, max(worker, 0))
        copier = cls(services, agent, Source(record.id, await agent.disk(), worker))
        await copier.look()
        return copier

    async def look(self) -> None:
        self.journal = await self._archive.journal(self._source)

    async def end(self) -> int | None:
        return await self._agent.journal_end(self._name)

    async def batch(self, after: int, wait: float = 0, claim: bool = False) -> list[Record]:
        if records := await self._agent.journal(self._name, after, wait):
            self.journal = await self._archive.add(
                self._source,
                records,
                self._agent.skew,
                ahead=after > self.journal.copied,
                claim=claim,
            )
        return records


async def keep_copying(services: Services, record: RunRecord, worker: int) -> None:
    """Copy a journal's lines, the newest first, standing by while another process does."""
    archive, copier = services.archive, await _Copier.open(services, record, worker)
    pause, full = poll_interval(record.slice.hosts), False
    while True:
        await copier.look()
        if left := archive.claimed_by_another(copier.journal):
            await asyncio.sleep(left)
        elif copier.journal.copied < copier.journal.head:
            async with archive.backlog:
                await copier.batch(copier.journal.head, claim=True)
                filled = await copier.batch(copier.journal.copied, claim=True)
            await asyncio.sleep(0 if filled else 1)
        elif full:
            async with archive.backlog:
                full = _is_full(await copier.batch(copier.journal.head, claim=True))
        elif not (full := _is_full(await copier.batch(copier.journal.head, _LONG_POLL, True))):
            await asyncio.sleep(pause)


def _is_full(records: list[Record]) -> bool:
    return sum(len(record[4]) + 40 for record in records) >= _FULL_BATCH_CHARS


async def catch_up(
    services: Services,
    record: RunRecord,
    logs: bool = True,
    over_ssh: bool = True,
    last: int | None = None,
) -> list[TpudeckError]:
    """Copy what each worker has now, or only its `last` lines.

    Returns the errors of those that could not be reached, or whose lines could not be stored.
    """
    problems: list[TpudeckError] = []
    try:
        await fetch(services, record, logs, last)
    except (CloudError, DiskFull) as error:
        problems.append(error)
    if record.slice.state != "ready" or not (over_ssh and services.runs.can_ssh(record)):
        return problems

    async def drain(worker: int) -> TpudeckError | None:
        try:
            await _drain(services, record, worker, None if worker == TIMELINE else last)
        except (HostError, DiskFull) as error:
            return error
        except TimeoutError:
            return HostError(f"Worker {max(worker, 0)} of {record.ref.name} does not answer.")
        return None

    sources = journals(record) if logs else journals(record)[:1]
    outcomes = await asyncio.gather(*map(drain, sources))
    return [*problems, *{str(error): error for error in outcomes if error}.values()]


async def _drain(services: Services, record: RunRecord, worker: int, last: int | None) -> None:
    """Copy a journal up to what is its end now, since a busy trainer always has more."""
    began = time.time()
    async with asyncio.timeout(_SILENCE):
        copier = await _Copier.open(services, record, worker)
        end = await copier.end()
    after = max(copier.journal.copied, end - max(last, 1) if end and last is not None else 0)
    full = False
    while end is None or after < end:
        async with services.archive.backlog if full else contextlib.nullcontext():
            async with asyncio.timeout(_SILENCE):
                records = await copier.batch(after)
        if not records or (end is None and records[-1][1] > began):
            return
        after, full = max(copier.journal.copied, records[-1][0]), last is None


def journals(record: RunRecord) -> list[int]:
    workers = range(len(record.slice.endpoints))
    return [TIMELINE, *workers] if workers else []

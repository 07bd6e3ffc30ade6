"""Copy a workload's pod logs into the archive. Each life of a container is one journal."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import NamedTuple

import msgspec

from tpudeck.errors import CloudError, TpudeckError
from tpudeck.logs.archive import Source
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import NANO, Life, Line, Pod
from tpudeck.services import Services
from tpudeck.workloads import places
from tpudeck.workloads.clusters import PodLogs
from tpudeck.workloads.memory import run_id, workload_of
from tpudeck.workloads.places import MIDDLE, Place, Reader

_BATCH = 5000


class Log(NamedTuple):
    pod: Pod
    life: Life

    @property
    def disk(self) -> str:
        return f"{self.pod.uid}.{self.life.container}.{self.life.number}"

    @property
    def attempt(self) -> int:
        return self.pod.attempt_of(self.life)


def logs_of(slice: Slice) -> list[Log]:
    return [Log(pod, life) for pod in workload_of(slice).pods for life in pod.lives]


class Copier:
    """Two of them on one log give its lines the same numbers, so the archive keeps each once."""

    def __init__(self, services: Services, slice: Slice) -> None:
        self._archive, self._database = services.archive, services.database
        self._run, self._logs = run_id(slice), PodLogs(services, slice)

    async def catch_up(self, logs: Iterable[Log], last: int | None) -> list[TpudeckError]:
        async def one(log: Log) -> CloudError | None:
            try:
                place = await self.copy(log, last)
                while log.life.code is not None and not place.done:
                    place = await self.copy(log)
                if last is None or place.number - MIDDLE < last:
                    await self.fill(log)
            except CloudError as error:
                return error
            return None

        errors = await asyncio.gather(*map(one, logs))
        return list({str(error): error for error in errors if error}.values())

    async def copy(self, log: Log, last: int | None = None, pause: float | None = None) -> Place:
        """With a `pause` between batches, it follows until the stream ends or breaks."""
        place = await self._stored(log) or await self._begin(log, last)
        if place.done:
            return place
        reader, before = Reader(place, log.attempt), place.number
        batches = self._logs.read(*log, since=place.since, follow=pause is not None)
        async with aclosing(batches):
            async for lines in batches:
                if records := reader.take(lines):
                    await self._archive.add(self.source(log), records, ahead=bool(place.begins))
                    await self._store(log, place)
                    await asyncio.sleep(pause or 0)
        # An answer that is cut short can look whole, so only one with nothing new is the last.
        if log.life.code is not None and place.number == before:
            place.done = True
            await self._store(log, place)
        return place

    async def fill(self, log: Log) -> None:
        """Copy what comes before the lines with which the copy began."""
        place, source = await self._stored(log), self.source(log)
        if not place or not place.begins or (await self._archive.journal(source)).copied:
            return
        earlier: list[Line] = []
        async with self._archive.backlog, aclosing(self._logs.read(*log)) as batches:
            async for lines in batches:
                earlier += [line for line in lines if line[0] < place.begins * NANO]
                if lines[-1][0] >= min((place.begins + 2) * NANO, place.newest):
                    break
            else:
                return  # it broke off, or the pod has gone
            records = places.before_the_middle(earlier, log.attempt)
            for end in range(len(records), 0, -_BATCH):
                await self._archive.add(source, records[max(end - _BATCH, 0) : end], ahead=True)
        await self._archive.close_gap(source)

    async def give_up_on_all_but(self, logs: Iterable[Log]) -> None:
        """Say where the start of a log has gone with its pod."""
        readable = {log.disk for log in logs}
        rows = await self._database.query(
            "SELECT disk, pod_logs.worker, attempt, place FROM pod_logs JOIN journals"
            " USING (run, disk) WHERE run = ? AND copied = 0",
            self._run,
        )
        for disk, worker, attempt, place in rows:
            if disk not in readable:
                source, at = Source(self._run, disk, worker), _decoded(place).begins
                await self._archive.add(
                    source, [(MIDDLE, at, attempt, "tpudeck", places.LOST)], ahead=True
                )
                await self._archive.close_gap(source)

    async def archived(self, attempt: int) -> list[Source]:
        sql = "SELECT run, disk, worker FROM pod_logs WHERE run = ? AND attempt = ?"
        return [Source(*row) for row in await self._database.query(sql, self._run, attempt)]

    async def _begin(self, log: Log, last: int | None) -> Place:
        place = Place()
        if last is not None and len(lines := await self._logs.tail(*log, last + 1)) > last:
            place = Place(begins=min(at for at, _ in lines) // NANO, number=MIDDLE)
        await self._database.write(self._writing(log, place, "NOTHING"))  # the first to begin wins
        return await self._stored(log) or place

    async def _stored(self, log: Log) -> Place | None:
        sql = "SELECT place FROM pod_logs WHERE run = ? AND disk = ?"
        rows = await self._database.query(sql, self._run, log.disk)
        return _decoded(rows[0][0]) if rows else None

    async def _store(self, log: Log, place: Place) -> None:
        unless_behind = (
            "UPDATE SET number = excluded.number, place = excluded.place"
            " WHERE excluded.number >= number"
        )
        await self._database.write(self._writing(log, place, unless_behind))

    def _writing(
        self, log: Log, place: Place, clash: str
    ) -> Callable[[sqlite3.Connection], object]:
        row = (*self.source(log), log.attempt, place.number, msgspec.json.encode(place))
        sql = f"INSERT INTO pod_logs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, disk) DO {clash}"
        return lambda db: db.execute(sql, row)

    def source(self, log: Log) -> Source:
        return Source(self._run, log.disk, log.pod.worker)


def _decoded(place: bytes) -> Place:
    return msgspec.json.decode(place, type=Place)

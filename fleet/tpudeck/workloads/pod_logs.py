"""Read a workload's pod logs, and archive them as one journal for each start of a container."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tpudeck.cloud.gke.provider import Gke
from tpudeck.cloud.providers import Providers
from tpudeck.errors import CloudError, TpudeckError
from tpudeck.logs.archive import Source
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import NANO, Life, Line, Pod
from tpudeck.services import Services
from tpudeck.workloads.log_positions import LOST, MIDDLE, Position, Reader, before_the_middle
from tpudeck.workloads.records import run_id, workload_of
from tpudeck_agent.runner.masking import Masker

if TYPE_CHECKING:
    from tpudeck.cloud.gke.cluster import Cluster

_BATCH = 5000
_FIRST_WINS = "NOTHING"
_FURTHEST_WINS = (
    "UPDATE SET number = excluded.number, place = excluded.place WHERE excluded.number >= number"
)
_POSITION = msgspec.json.Decoder(Position)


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


def gke(providers: Providers) -> Gke:
    return next(each for each in providers if isinstance(each, Gke))


async def cluster_of(providers: Providers, slice: Slice) -> "Cluster":
    return await gke(providers).cluster_of(slice.ref)


class PodLogs:
    """Two of these give a log's lines the same numbers, so the archive keeps each line once."""

    def __init__(self, services: Services, slice: Slice) -> None:
        self._archive, self._database = services.archive, services.database
        self._providers, self._run, self.slice = services.providers, run_id(slice), slice
        self._cluster: Cluster | None = None
        self._secrets: list[str] | None = None

    def source(self, log: Log) -> Source:
        return Source(self._run, log.disk, log.pod.worker)

    async def tail(self, log: Log, last: int) -> list[Line]:
        return [line async for lines in self._read(log, last=last) for line in lines]

    async def catch_up(self, logs: Iterable[Log], last: int | None) -> list[TpudeckError]:
        """Copy what these have now, or their `last` lines. Returns why some may be missing."""

        async def one(log: Log) -> CloudError | None:
            try:
                position = await self.copy(log, last)
                while log.life.code is not None and not position.done:
                    position = await self.copy(log)
                if last is None or position.number - MIDDLE < last:
                    await self.copy_start(log)
            except CloudError as error:
                return error
            return None

        errors = await asyncio.gather(*map(one, logs))
        return list({str(error): error for error in errors if error}.values())

    async def copy(self, log: Log, last: int | None = None, pause: float | None = None) -> Position:
        """Copy new lines. With a `pause` between batches, go on until the stream ends or breaks."""
        position = await self._stored(log) or await self._begin(log, last)
        if position.done:
            return position
        reader, before = Reader(position, log.attempt), position.number
        async with aclosing(self._read(log, position.since, follow=pause is not None)) as batches:
            async for lines in batches:
                if records := reader.take(lines):
                    await self._archive.add(self.source(log), records, ahead=bool(position.begins))
                    await self._store(log, position, _FURTHEST_WINS)
                    await asyncio.sleep(pause or 0)
        # An answer that is cut short can look whole, so only one with nothing new is the last.
        if log.life.code is not None and position.number == before:
            position.done = True
            await self._store(log, position, _FURTHEST_WINS)
        return position

    async def copy_start(self, log: Log) -> None:
        """Copy what comes before the lines with which the copy began."""
        position, source = await self._stored(log), self.source(log)
        if not position or not position.begins or (await self._archive.journal(source)).copied:
            return
        earlier: list[Line] = []
        async with self._archive.backlog, aclosing(self._read(log)) as batches:
            async for lines in batches:
                earlier += [line for line in lines if line[0] < position.begins * NANO]
                if lines[-1][0] >= min((position.begins + 2) * NANO, position.newest):
                    break
            else:
                return  # it broke off, or the pod has gone
            records = before_the_middle(earlier, log.attempt)
            for end in range(len(records), 0, -_BATCH):
                await self._archive.add(source, records[max(end - _BATCH, 0) : end], ahead=True)
        await self._archive.close_gap(source)

    async def note_lost_starts(self) -> None:
        """Say in the archive where the start of a log has gone with its pod."""
        readable = {log.disk for log in logs_of(self.slice)}
        rows = await self._database.query(
            "SELECT disk, pod_logs.worker, attempt, place FROM pod_logs JOIN journals"
            " USING (run, disk) WHERE run = ? AND copied = 0",
            self._run,
        )
        for disk, worker, attempt, position in rows:
            if disk not in readable:
                source, at = Source(self._run, disk, worker), _POSITION.decode(position).begins
                await self._archive.add(
                    source, [(MIDDLE, at, attempt, "tpudeck", LOST)], ahead=True
                )
                await self._archive.close_gap(source)

    async def archived(self, attempt: int) -> list[Source]:
        sql = "SELECT run, disk, worker FROM pod_logs WHERE run = ? AND attempt = ?"
        return [Source(*row) for row in await self._database.query(sql, self._run, attempt)]

    async def _read(
        self, log: Log, since: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[Line]]:
        """Yield batches of lines, with the values of the workload's Secret masked."""
        self._cluster = cluster = self._cluster or await cluster_of(self._providers, self.slice)
        from tpudeck.cloud.gke import credentials, logs

        namespace, secret = workload_of(self.slice).namespace, workload_of(self.slice).secret
        if secret and self._secrets is None:
            self._secrets = await credentials.values_in(cluster.client, namespace, secret)
        masker = Masker(self._secrets) if self._secrets else None
        asked = logs.read(cluster.client, namespace, *log, since, last, follow)
        async with nullcontext() if follow else cluster.readers, aclosing(asked) as batches:
            async for lines in batches:
                yield [(at, masker.line(text)) for at, text in lines] if masker else lines

    async def _begin(self, log: Log, last: int | None) -> Position:
        position = Position()
        if last is not None and len(lines := await self.tail(log, last + 1)) > last:
            position = Position(begins=min(at for at, _ in lines) // NANO, number=MIDDLE)
        await self._store(log, position, _FIRST_WINS)
        return await self._stored(log) or position

    async def _stored(self, log: Log) -> Position | None:
        sql = "SELECT place FROM pod_logs WHERE run = ? AND disk = ?"
        rows = await self._database.query(sql, self._run, log.disk)
        return _POSITION.decode(rows[0][0]) if rows else None

    async def _store(self, log: Log, position: Position, clash: str) -> None:
        row = (*self.source(log), log.attempt, position.number, msgspec.json.encode(position))
        sql = f"INSERT INTO pod_logs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run, disk) DO {clash}"
        await self._database.write(lambda db: db.execute(sql, row))

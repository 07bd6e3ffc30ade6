"""The ledgers that a deployed keeper and each teammate keep in a bucket, for all to read."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import partial
from sqlite3 import Connection

import msgspec

from tpudeck.errors import CloudError, Conflict, InvalidInput, TpudeckError
from tpudeck.services import Services
from tpudeck.spend import days, ledger, shared_ledger
from tpudeck.spend.days import DAY, Span
from tpudeck.spend.intervals import Stretch

_AT_ONCE = 8
_SHARE_EVERY = 300_000  # while nothing but time has been added, since each write is billed
_SHARED_DAYS = 62  # so that this month and the last are whole
_EPOCH = date(1970, 1, 1)


class _Version(msgspec.Struct):
    format: int


async def read(services: Services, projects: Iterable[str], outages: bool = True) -> list[str]:
    """Merge the pages that are new, from every bucket with runs of these projects in it.

    Returns what went wrong, with or without the buckets that did not answer.
    """
    records, problems = await services.runs.all(), []
    for project in projects:
        named = {r.bucket for r in records if r.bucket and r.ref.project == project}
        for bucket in sorted(services.runs.own_buckets() | named):
            try:
                problems += await read_bucket(services, bucket, project)
            except (CloudError, InvalidInput) as error:
                problems += [f"The team's spend may be out of date. {error}"] * outages
    return list(dict.fromkeys(problems))


async def read_bucket(services: Services, bucket: str, project: str) -> list[str]:
    database = services.database
    listed = await services.runs.in_bucket(bucket, lambda b: b.listing(f"spend/{project}/"))
    own = f"spend/{project}/machines/{services.runs.id}/"
    listed = {name: generation for name, generation in listed.items() if not name.startswith(own)}
    new = await database.read(
        lambda db: [n for n in sorted(listed) if ledger.memo(db, f"{bucket}/{n}") != listed[n]]
    )

    async def download(name: str) -> tuple[bytes, int] | None:
        return await services.runs.in_bucket(bucket, lambda blobs: blobs.read(name))

    def merge(name: str, data: bytes, generation: int, db: Connection) -> str | None:
        try:
            if msgspec.json.decode(data, type=_Version).format > shared_ledger.FORMAT:
                return f"The spend in {bucket} was recorded by a newer tpudeck. Upgrade this one."
            day = (date.fromisoformat(name.rpartition("/")[2][:-5]) - _EPOCH).days * DAY
            page = msgspec.json.decode(data, type=shared_ledger.Page)
        except ValueError as error:
            return f"Cannot read {bucket}/{name}: {error}. Remove it."
        combine = shared_ledger.merge_a_teammates if "/machines/" in name else shared_ledger.merge
        combine(db, project, (day, day + DAY), page)
        ledger.set_memo(db, f"{bucket}/{name}", generation)
        return None

    problems = []
    for at in range(0, len(new), _AT_ONCE):
        names = new[at : at + _AT_ONCE]
        for name, stored in zip(names, await asyncio.gather(*map(download, names)), strict=True):
            if stored and (problem := await database.write(partial(merge, name, *stored))):
                problems.append(problem)
    return problems


async def share(services: Services, projects: Iterable[str]) -> list[str]:
    """Leave this machine's ledger in its own buckets of these projects. Returns what went wrong."""
    try:
        services.settings.require_writable()
    except Conflict:
        return []
    records, problems = await services.runs.all(), []
    for project in projects:
        used = {services.settings.bucket, *(r.bucket for r in records if r.ref.project == project)}
        for bucket in sorted(own for own in services.runs.own_buckets() if own in used):
            try:
                await _share(services, bucket, project)
            except TpudeckError as error:
                problems.append(f"Teammates' totals may lack what this machine has seen. {error}")
    return list(dict.fromkeys(problems))


async def _share(services: Services, bucket: str, project: str) -> None:
    now, memo = days.now(), f"shared {bucket} {project}"

    def changed(db: Connection) -> tuple[int, set[int]]:
        last = ledger.memo(db, f"{memo} at")
        spans = [each.span for each in _entered_since(db, project, memo)]
        if spans or abs(now - last) >= _SHARE_EVERY:
            spans += [each.span for each in ledger.running(db, project)]
        return ledger.marks(db)[0], {d for d in _days(spans) if d >= now // DAY - _SHARED_DAYS}

    mark, due = await services.database.read(changed)
    if due:
        folder = f"spend/{project}/machines/{services.runs.id}"
        page_of = partial(shared_ledger.of_this_machine, project=project)
        await _upload(services, bucket, folder, due, page_of)
        await _note_published(services, memo, mark, now)


async def publish(services: Services, bucket: str, project: str) -> None:
    """Write a deployed keeper's pages that have changed, which is usually today's alone."""
    now, memo = days.now(), f"published {project}"

    def changed(db: Connection) -> tuple[int, set[int]]:
        spans = [each.span for each in _entered_since(db, project, memo)]
        spans.append((min(ledger.memo(db, f"{memo} at") or now, now), now + 1))
        return ledger.marks(db)[0], _days(spans)

    mark, due = await services.database.write(changed)
    page_of = partial(shared_ledger.write, project=project)
    written = await _upload(services, bucket, f"spend/{project}", due, page_of)
    for name, generation in written.items():
        await remember(services, f"{bucket}/{name}", generation)
    await _note_published(services, memo, mark, now)


def _entered_since(db: Connection, project: str, memo: str) -> Iterable[Stretch]:
    after = ledger.memo(db, f"{memo} row")
    return ledger.select(db, "id > ? AND +project = ?", after, project).values()


def _days(spans: Iterable[Span]) -> set[int]:
    return {day for start, end in spans for day in range(start // DAY, (end - 1) // DAY + 1)}


async def _upload(
    services: Services,
    bucket: str,
    folder: str,
    due: set[int],
    page_of: Callable[..., shared_ledger.Page],
) -> dict[str, int]:
    """Write the pages of these days. Returns their generations, by name."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def upload(day: int) -> tuple[str, int]:
        async with slots:
            page = await services.database.write(partial(page_of, day=(day * DAY, (day + 1) * DAY)))
            name, data = f"{folder}/{_EPOCH + timedelta(day)}.json", msgspec.json.encode(page)
            return name, await services.runs.in_bucket(bucket, lambda b: b.write(name, data)) or 0

    return dict(await asyncio.gather(*map(upload, sorted(due))))


async def _note_published(services: Services, memo: str, mark: int, now: int) -> None:
    await remember(services, f"{memo} row", mark)
    await remember(services, f"{memo} at", now)


async def remember(services: Services, name: str, value: int) -> None:
    await services.database.write(lambda db: ledger.set_memo(db, name, value))

"""What this machine has seen of workloads. It outlives them."""

import secrets
import sqlite3
import time
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tpudeck.errors import CloudError, NotFound
from tpudeck.model.slices import Slice, SliceRef
from tpudeck.model.views import Why
from tpudeck.model.workloads import Workload
from tpudeck.services import Services
from tpudeck_agent.protocol.wire import Event

_PREFIX = "workload-"


class Progress(Struct, frozen=True):
    attempt: int = 0
    step: int | None = None
    loss: float | None = None
    throughput: float | None = None
    unit: str = ""
    total: int | None = None
    saved: int | None = None
    at: float = 0.0  # when the step was printed
    pace: float | None = None  # steps a second


class News(Struct, frozen=True):
    """What a workload's logs have said. The database's version covers its format."""

    progress: Progress = Progress()
    speaker: int | None = None  # the worker that printed it
    quiet: float = 0.0  # seconds for which that step is known to have been the last
    trend: tuple[tuple[int, float], ...] = ()
    nan: bool = False  # JSON cannot hold such a loss
    workers: dict[int, Progress] = {}  # those that were read in the last look
    failure: Why | None = None
    requested: tuple[int, ...] = ()  # attempts that were asked for from here
    tallies: dict[int, float] = {}  # when it was last seen with each recent count of failures
    seen: float = 0.0
    final: bool = False  # read after its end


def run_id(slice: Slice) -> str:
    return _PREFIX + slice.incarnation


def is_workload(run: str) -> bool:
    return run.startswith(_PREFIX)


def workload_of(slice: Slice) -> Workload:
    assert slice.workload
    return slice.workload


def as_deleted(slice: Slice) -> Slice:
    workload = replace(workload_of(slice), pods=())
    if not workload.over:
        workload = replace(workload, state="stopped", reason="it was deleted")
    return replace(slice, state="stopped", workload=workload)


async def recall(services: Services, slice: Slice) -> News:
    rows = await services.database.query("SELECT news FROM workloads WHERE run = ?", run_id(slice))
    return msgspec.json.decode(rows[0][0], type=News) if rows else News()


async def remember(services: Services, slice: Slice, change: Callable[[News], News]) -> None:
    """In one transaction, since a cockpit and a command may both be looking."""
    ref, run, encode = slice.ref, run_id(slice), msgspec.json.encode
    about = run, ref.project, ref.zone, ref.name, ref.source, workload_of(slice).submitted

    def write(db: sqlite3.Connection) -> None:
        row = db.execute("SELECT news FROM workloads WHERE run = ?", (run,)).fetchone()
        news = change(msgspec.json.decode(row[0], type=News) if row else News())
        trimmed = replace(slice, workload=replace(workload_of(slice), pods=()))
        values = (*about, encode(trimmed), encode(replace(news, workers={})))
        db.execute("REPLACE INTO workloads VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    await services.database.write(write)


async def slice_of(services: Services, run: str) -> Slice:
    """As it was last seen, without its pods."""
    rows = await services.database.query("SELECT slice FROM workloads WHERE run = ?", run)
    if not rows:
        raise NotFound("That workload has not been read yet. Wait a moment.")
    return msgspec.json.decode(rows[0][0], type=Slice)


async def runs(services: Services, project: str) -> list[tuple[str, SliceRef]]:
    """Oldest first."""
    rows = await services.database.query(
        "SELECT run, zone, name, source FROM workloads WHERE project = ? ORDER BY submitted, rowid",
        project,
    )
    return [(run, SliceRef(project, *place)) for run, *place in rows]


async def last_called(
    services: Services, project: str, named: Callable[[SliceRef], bool]
) -> tuple[Slice, bool] | None:
    """The latest such workload, which no listing has, and whether it may exist all the same."""
    if not (found := [run for run, ref in await runs(services, project) if named(ref)]):
        return None
    slice = await slice_of(services, found[-1])
    if not workload_of(slice).over:
        try:
            if seen := await services.inventory.get(slice.ref):
                return seen, True
        except CloudError:  # silence is not absence
            return slice, True
        await note_deletion(services, slice)
    return as_deleted(slice), False


async def note_deletion(services: Services, slice: Slice) -> None:
    await remember(services, as_deleted(slice), lambda news: news)


async def note_request(
    services: Services, slice: Slice, kind: str, text: str, attempt: int | None = None
) -> None:
    """`attempt` is the one that it starts, which then follows no failure."""
    asked = (attempt,) if attempt else ()
    await remember(services, slice, lambda news: replace(news, requested=news.requested + asked))
    now, who = workload_of(slice).attempt, services.settings.owner
    event = Event(secrets.token_hex(8), kind, text, now, time.time(), by=who)
    await services.archive.add_event(run_id(slice), event.id, event)

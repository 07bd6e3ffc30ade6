"""Run the programs of `host/` on workers, over SSH."""

import asyncio
import contextlib
import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tpudeck.concurrency import cancel
from tpudeck.errors import HostError
from tpudeck.hosts import program_loader
from tpudeck.model.progress import Say, quiet
from tpudeck.model.slices import Slice
from tpudeck.model.wording import worker_ranges

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

T = TypeVar("T")

_PROGRESS = "tpudeck: "
_LINES_KEPT = 25


class Refused(HostError):
    """The program failed on the worker. `said` is the end of its output."""

    def __init__(self, who: str, said: str) -> None:
        super().__init__(f"On {who}: {said}")
        self.said = said


async def ask(
    pool: "SshPool",
    slice: Slice,
    worker: int,
    module: str,
    wishes: dict[str, Any],
    say: Say = quiet,
    command: str = program_loader.COMMAND,
) -> Any:
    """The JSON object that the program printed, if any. The wishes travel on its input alone."""
    import asyncssh

    connection, who = await pool.connection(slice, worker), f"worker {worker} of {slice.ref.name}"
    last: deque[str] = deque(maxlen=_LINES_KEPT)
    answer = {}
    try:
        process = await connection.create_process(
            command, stderr=asyncssh.STDOUT, encoding="utf-8", errors="replace"
        )
        with contextlib.closing(process):
            with contextlib.suppress(BrokenPipeError):  # it has ended without reading
                process.stdin.write(program_loader.pack(module, wishes))
                process.stdin.write_eof()
            async for line in process.stdout:
                if line.startswith(_PROGRESS):
                    say(line.removeprefix(_PROGRESS).strip())
                elif (found := _object(line)) is not None:
                    answer = found
                elif line.strip():
                    last.append(line.rstrip().removeprefix("Error: ")[:500])
            await process.wait_closed()
    except (asyncssh.Error, OSError) as error:
        raise HostError(f"Lost the connection to {who} ({error}). Try again.") from error
    if process.returncode is None:
        raise HostError(f"Lost the connection to {who}. Try again.")
    if process.returncode:
        raise Refused(who, "\n".join(last) or f"It ended with status {process.returncode}.")
    return answer


def _object(line: str) -> Any:
    try:
        return json.loads(line) if line.startswith("{") else None
    except ValueError:
        return None


async def on_all(
    slice: Slice, work: Callable[[int, Say], Awaitable[T]], say: Say
) -> list[T | HostError]:
    """By worker. What several workers say within a second is said once, naming them."""
    heard: dict[str, list[int]] = defaultdict(list)

    async def one(worker: int) -> T | HostError:
        try:
            return await work(worker, lambda text: heard[text].append(worker))
        except HostError as error:
            return error

    tasks = [asyncio.create_task(one(worker)) for worker in range(slice.hosts)]
    try:
        while not all(task.done() for task in tasks):
            await asyncio.wait(tasks, timeout=1)
            for text in list(heard):
                say(f"{named(heard.pop(text))}: {text}")
    finally:
        await cancel(*tasks)
    return [task.result() for task in tasks]


def failures(results: Iterable[object]) -> list[str]:
    """One text for each different failure."""
    groups: dict[str, list[int]] = defaultdict(list)
    for worker, result in enumerate(results):
        if isinstance(result, HostError):
            groups[result.said if isinstance(result, Refused) else str(result)].append(worker)
    return [f"On {named(workers)}: {text}" for text, workers in groups.items()]


def named(workers: Iterable[int]) -> str:
    """Such as `workers 0-7,12`."""
    numbers = sorted(set(workers))
    return f"worker{'s' * (len(numbers) != 1)} {worker_ranges(numbers)}"

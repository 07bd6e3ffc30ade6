"""Call functions of the agent's bundle on workers, over SSH. The daemon need not be running."""

import asyncio
import contextlib
import json
import shlex
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tpudeck.concurrency import cancel
from tpudeck.errors import HostError
from tpudeck.hosts.bundle import bundle
from tpudeck.model.progress import Say, quiet
from tpudeck.model.slices import Slice
from tpudeck.model.wording import worker_ranges
from tpudeck_agent.environment.programs import PROGRESS

if TYPE_CHECKING:
    from tpudeck.hosts.ssh import SshPool

_LINES_KEPT = 25
_NO_BUNDLE = 97  # an exit status that no program has
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    " from tpudeck_agent.environment.programs import main; main(sys.argv[2])"
)
# The host's own Python, even where the trainer's is first on the PATH: that one may be replaced.
# It takes the path of agent.pyz, and the name of a function.
COMMAND = f'PATH="${{PATH//"$HOME/.tpudeck/env/bin:"/}}" python3 -I -c {shlex.quote(_START)}'


class ProgramFailed(HostError):
    """A function failed on a worker. `said` is the end of its output."""

    def __init__(self, who: str, said: str) -> None:
        super().__init__(f"On {who}: {said}")
        self.said = said


async def call(
    pool: "SshPool",
    slice: Slice,
    worker: int,
    function: str,
    arguments: dict[str, Any],
    say: Say = quiet,
    only_if: str = "true",
) -> Any:
    """Return the function's result, or {} where the shell test `only_if` fails.

    A worker that lacks this version's bundle is sent it first. Its agent stays as it is.
    """
    import asyncssh

    from tpudeck.hosts.ssh import label, text

    ours, who = bundle(), label(slice, worker)
    # `lib` is unpacked after agent.pyz, so it shows that the latter is whole.
    script = (
        f"{only_if} || exit 0; [ -d {ours.folder}/lib ] || exit {_NO_BUNDLE};"
        f" {COMMAND} {ours.folder}/agent.pyz {function}"
    )
    last: deque[str] = deque(maxlen=_LINES_KEPT)
    result = {}
    process = await pool.start(
        slice, worker, script, stderr=asyncssh.STDOUT, encoding="utf-8", errors="replace"
    )
    try:
        with contextlib.closing(process):
            with contextlib.suppress(BrokenPipeError):  # it has ended without reading
                process.stdin.write(json.dumps(arguments))
                process.stdin.write_eof()
            async for line in process.stdout:
                if line.startswith(PROGRESS):
                    say(line.removeprefix(PROGRESS).strip())
                elif (found := _object(line)) is not None:
                    result = found
                elif line.strip():
                    last.append(line.rstrip().removeprefix("Error: ")[:500])
            await process.wait_closed()
    except (asyncssh.Error, OSError) as error:
        raise HostError(f"Lost the connection to {who} ({error}). Try again.") from error
    if process.returncode is None:
        raise HostError(f"Lost the connection to {who}. Try again.")
    if process.returncode == _NO_BUNDLE:
        sent = await pool.run(slice, worker, ours.unpack_command(), ours.data)
        if not sent.returncode:
            return await call(pool, slice, worker, function, arguments, say, only_if)
        raise ProgramFailed(who, f"Could not unpack tpudeck's programs: {text(sent.stderr)[-800:]}")
    if process.returncode:
        raise ProgramFailed(who, "\n".join(last) or f"It ended with status {process.returncode}.")
    return result


def _object(line: str) -> Any:
    try:
        return json.loads(line) if line.startswith("{") else None
    except ValueError:
        return None


async def call_all(
    pool: "SshPool",
    slice: Slice,
    function: str,
    arguments: Callable[[int], dict[str, Any]],
    say: Say,
) -> list[Any]:
    """Return each worker's result or HostError. What several say within a second is said once."""
    heard: dict[str, list[int]] = defaultdict(list)

    async def one(worker: int) -> Any:
        def hear(text: str) -> None:
            heard[text].append(worker)

        try:
            return await call(pool, slice, worker, function, arguments(worker), hear)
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
    """Return one text for each different failure."""
    groups: dict[str, list[int]] = defaultdict(list)
    for worker, result in enumerate(results):
        if isinstance(result, HostError):
            groups[result.said if isinstance(result, ProgramFailed) else str(result)].append(worker)
    return [f"On {named(workers)}: {text}" for text, workers in groups.items()]


def named(workers: Iterable[int]) -> str:
    """Name them, as in `workers 0-7,12`."""
    numbers = sorted(set(workers))
    return f"{'worker' if len(numbers) == 1 else 'workers'} {worker_ranges(numbers)}"

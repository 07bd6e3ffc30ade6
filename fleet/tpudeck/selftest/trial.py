"""The steps of a self-test, and the deletion that ends it whatever happens."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from tpudeck import environment
from tpudeck.cloud.polling import poll
from tpudeck.cloud.provider import REQUEST_SECONDS
from tpudeck.errors import (
    AuthError,
    CloudUnavailable,
    InvalidInput,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    TpudeckError,
    ZoneRefused,
)
from tpudeck.fleet import Fleet
from tpudeck.model.checks import Check
from tpudeck.model.progress import Say
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.slices import Slice, SliceSpec
from tpudeck.selftest import report
from tpudeck.selftest.report import Report

LONGEST = 3600.0  # seconds, after which it gives up and deletes the slice
_CLEAN_UP = 1200.0
_QUEUE_WAIT = 600.0
_SMALLEST = ("v5e-1", "v6e-1", "v4-8", "v5p-8", "v2-8", "v3-8")
_STEPS = 'for ((i = 1; ; i++)); do echo "step $i | loss 1.5"; sleep 0.5; done'
_SYSTEM = '. /etc/os-release; echo "$PRETTY_NAME, $(python3 -V)"'


class Plan(Struct, frozen=True):
    spec: SliceSpec
    usd_per_hour: Decimal | None


async def plan(fleet: Fleet, accelerator: str | None = None) -> Plan:
    """Choose the slice to test on, and price it. It changes nothing."""
    if not (zone := fleet.zone or fleet.settings.zone):
        raise InvalidInput("No zone is set. Pass --zone, such as us-east5-b.")
    for kind in [accelerator] if accelerator else _SMALLEST:
        if (found := await fleet.project.availability(kind, zone)).offered:
            name = f"tpudeck-selftest-{secrets.token_hex(3)}"
            spec = SliceSpec(name, found.accelerator, (zone,), exclusive=True)
            return Plan(spec, found.spot_usd_per_hour)
    wanted = accelerator or "a small slice"
    raise InvalidInput(f"{zone} does not offer {wanted}. Give another --zone, or -a TYPE.")


def read_back(slice: Slice, had_metadata: bool) -> str:
    """Raise unless a queued slice shows the labels and metadata that it was asked for with."""
    shown = {"labels": bool(slice.lineage), "metadata": bool(slice.metadata) or not had_metadata}
    if lost := [part for part, is_shown in shown.items() if not is_shown]:
        raise TpudeckError(
            f"Google shows no {' and no '.join(lost)} for the node of a queued request, so tpudeck"
            " cannot keep queued, flex-start or multislice runs here. Please report this."
        )
    rest = "and metadata" if had_metadata else "(it was given no metadata)"
    return f"The node of a queued request shows its labels {rest}."


class _Untried(Exception):
    """A step could not be tried, which is no failure."""


class Trial:
    """One self-test. `report` can be read once `run` has returned, or has been cancelled."""

    def __init__(self, fleet: Fleet, plan: Plan, say: Say) -> None:
        self._fleet, self._plan, self._say = fleet, plan, say
        self._name = plan.spec.name
        self._checks: list[Check] = []
        self._words = report.private_words(fleet.settings)
        self._may_exist = False
        self._may_yet_appear = 0.0  # until then, if its request got no answer

    @property
    def report(self) -> Report:
        spec, checks = self._plan.spec, report.scrubbed(self._checks, self._words)
        ok = all(check.ok is not False for check in checks)
        where = spec.accelerator, spec.zones[0]
        return Report(ok, report.versions(), *where, checks, cleaned_up=not self._may_exist)

    async def run(self) -> None:
        """Take each step in turn, until one fails that later ones depend on."""
        needed = {"preflight", "create", "ssh", "run"}
        steps = {
            "preflight": self._preflight,
            "create": self._create,
            "ssh": self._ssh,
            "jax": self._jax,
            "run": self._launch,
            "logs": self._logs,
            "restart": self._restart,
            "recovery": self._recover,
            "queue": self._queue,
        }
        try:
            deadline = time.monotonic() + LONGEST
            for name, step in steps.items():
                passed = await self._take(name, step, deadline - time.monotonic())
                if not passed and (name in needed or time.monotonic() >= deadline):
                    break
        finally:
            if self._may_exist:
                deletion = asyncio.create_task(self._take("delete", self._delete, _CLEAN_UP))
                while not deletion.done():
                    with suppress(asyncio.CancelledError):
                        await asyncio.shield(deletion)

    async def _take(self, name: str, step: Callable[[], Awaitable[str]], seconds: float) -> bool:
        self._say(f"Trying: {name}.")
        ok: bool | None = False
        began, detail = time.monotonic(), "It was interrupted."
        try:
            async with asyncio.timeout(seconds):
                detail, ok = await step(), True
        except TimeoutError:
            detail = "It ran out of time."
        except _Untried as error:
            detail, ok = str(error), None
        except Exception as error:  # a bug belongs in the report too
            detail = str(error) if isinstance(error, TpudeckError) else repr(error)
        finally:
            self._checks.append(Check(name, ok, f"{detail} ({time.monotonic() - began:.0f} s)"))
        return bool(ok)

    async def _preflight(self) -> str:
        spec = self._plan.spec
        checks = await self._fleet.project.preflight(None, spec.accelerator, spec.zones[0])
        self._checks += [check for check in checks if not check.ok]
        if failed := [check.name for check in checks if check.ok is False]:
            raise TpudeckError(f"Nothing was created. Fix these first: {', '.join(failed)}.")
        return f"{sum(bool(check.ok) for check in checks)} of {len(checks)} checks are certain."

    async def _up(self, spec: SliceSpec) -> None:
        self._may_exist = True
        try:
            await self._fleet.up(spec, self._say)
        except (asyncio.CancelledError, CloudUnavailable):
            self._may_yet_appear = time.monotonic() + REQUEST_SECONDS
            raise

    async def _create(self) -> str:
        await self._up(self._plan.spec)
        listed = [view for view in (await self._fleet.snapshot()).slices if view.name == self._name]
        if [view.slice.state for view in listed] != ["ready"]:
            raise TpudeckError("It was created, but the list does not show it as ready.")
        return "It is listed as ready."

    async def _ssh(self) -> str:
        user = f"id -un; {_SYSTEM}"
        answer, *_ = await self._fleet.hosts.execute(self._name, user, say=self._say)
        if answer.status != 0:
            raise TpudeckError(answer.error or answer.output)
        *_, login, system = answer.output.splitlines()
        self._words[login] = "USER"
        return f"The host runs {system}."

    async def _jax(self) -> str:
        await environment.setup(self._fleet, self._name, say=self._say)
        found = await environment.verify(self._fleet, self._name, self._say)
        if not found.ok:
            raise TpudeckError(" ".join(found.problems))
        first = found.workers[0]
        return f"JAX {first.versions.get('jax')} sees {first.total} of {first.kind}."

    async def _launch(self) -> str:
        """Launch, with a budget if possible, so that the slice goes even if this machine does."""
        if rate := self._plan.usd_per_hour:
            try:
                budget = float(rate) * LONGEST / 3600
                await self._fleet.run(self._name, RunSpec(_STEPS, budget=budget), say=self._say)
                return "The agent started it, and may delete the slice at its budget."
            except AuthError as error:
                self._checks.append(Check("budget", None, str(error)))
        await self._fleet.run(self._name, RunSpec(_STEPS), say=self._say)
        return "The agent started it."

    async def _logs(self) -> str:
        async with aclosing(self._fleet.logs(self._name, follow=True)) as batches:
            async for batch in batches:
                if any(line.text.startswith("step 2 ") for line in batch):
                    return "Its lines arrive."
        raise TpudeckError("The run ended before its second step.")

    async def _restart(self) -> str:
        run = await self._fleet.restart(self._name, self._say)
        return await self._steps_at(run.attempt)

    async def _recover(self) -> str:
        """Have the keeper replace the slice, since Google has no call that preempts a node."""
        before = await self._fleet.status(self._name, prices=False)
        await self._fleet.recreate(self._name, self._say)
        return await self._steps_at(before.run.attempt + 1 if before.run else 1)

    async def _queue(self) -> str:
        """Settle whether a granted request's node shows its labels and metadata. Reports differ."""

        async def granted() -> Slice | None:
            slice = (await self._fleet.status(self._name, prices=False)).slice
            if slice.dead:
                raise NoCapacity(slice.note or "Google took it back.")
            return slice if slice.state == "ready" and not slice.in_transition else None

        direct = (await self._fleet.status(self._name, prices=False)).slice
        if direct.provider != "tpu":
            raise _Untried("Only the Cloud TPU API has queued resources.")
        await self._fleet.down(self._name, self._say)
        try:
            await self._up(replace(self._plan.spec, queued=True, max_wait=_QUEUE_WAIT))
            slice = await poll(granted)
        except (NoCapacity, QuotaExceeded, ZoneRefused) as error:
            raise _Untried(f"No queued slice came. {error}") from error
        return read_back(slice, had_metadata=bool(direct.metadata))

    async def _steps_at(self, attempt: int) -> str:
        async def stepping() -> str | None:
            run = (await self._fleet.status(self._name, prices=False)).run
            if run is None or run.ended:
                raise TpudeckError(f"The run has ended: {run.reason if run else 'it is gone'}.")
            going = run.state == "running" and run.attempt >= attempt and run.step
            return f"Attempt {run.attempt} is stepping." if going else None

        return await poll(stepping)

    async def _delete(self) -> str:
        """Delete the slice. Google refuses in some states, so ask until it is not there."""
        said = ""
        while True:
            try:
                await self._fleet.down(self._name, self._say)
                self._may_yet_appear = 0
            except NotFound:
                if time.monotonic() >= self._may_yet_appear:
                    self._may_exist = False
                    return "Nothing is left of it."
                await asyncio.sleep(1)
            except TpudeckError as error:
                if said != (said := str(error)):
                    self._say(f"{said} Trying again.")
                await asyncio.sleep(2)

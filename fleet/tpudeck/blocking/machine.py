"""The half of `TPU` that is about the slice and its hosts."""

import asyncio
import builtins
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from tpudeck import environment
from tpudeck.blocking.bridge import Bridge
from tpudeck.blocking.options import amended, checked
from tpudeck.errors import HostError, NotFound, TpudeckError
from tpudeck.fleet import Fleet
from tpudeck.model import hardware, wording
from tpudeck.model.progress import Say
from tpudeck.model.runs import RunSpec
from tpudeck.model.slices import SliceSpec, check_name
from tpudeck.model.views import Answer, SliceView
from tpudeck.workflows import debugging

T = TypeVar("T")

DEFAULT_ZONE = "us-central2-b"


@checked
class Machine:
    def __init__(
        self,
        name: str,
        accelerator: str = "v4-8",
        zone: str = DEFAULT_ZONE,
        project: str | None = None,
        preemptible: bool = True,
        runtime: str | None = None,
    ) -> None:
        """Nothing is asked of the cloud until a method is called."""
        check_name(name)
        self.name, self.zone, self.accelerator = name, zone, hardware.parse(accelerator).name
        self.preemptible, self.runtime = preemptible, runtime
        self._bridge = Bridge(project)
        self._bridge.fleet.zone = zone
        self.project = self._bridge.fleet.settings.project

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.accelerator!r}, {self.zone!r})"

    def _call(self, work: Callable[[Fleet, Say], Awaitable[T]]) -> T:
        return self._bridge.call(work)

    def _spec(self) -> SliceSpec:
        pricing = "spot" if self.preemptible else "on-demand"
        return SliceSpec(self.name, self.accelerator, (self.zone,), pricing, self.runtime)  # type: ignore[arg-type]

    def preflight(self) -> None:
        """Prints each check with its fix, and raises if any has failed."""
        checks = self._call(
            lambda f, _: f.project.preflight(self.name, self.accelerator, self.zone)
        )
        print("\n".join(wording.check_lines(checks)))
        if failed := [check.name for check in checks if check.ok is False]:
            raise TpudeckError(f"Preflight failed on: {', '.join(failed)}. The fixes are above.")

    @staticmethod
    def list_runtimes(zone: str = DEFAULT_ZONE, project: str | None = None) -> builtins.list[str]:
        return Bridge(project).call(lambda fleet, _: fleet.project.runtimes(zone))

    @staticmethod
    def availability(
        accelerator: str, zone: str = DEFAULT_ZONE, project: str | None = None
    ) -> dict[str, Any]:
        """`available` means that the zone offers the type. Nobody can tell whether one is free."""
        found = Bridge(project).call(lambda fleet, _: fleet.project.availability(accelerator, zone))
        return {
            "available": found.offered,
            "accelerator": found.accelerator,
            "zone": found.zone,
            "spot_rate": _dollars(found.spot_usd_per_hour),
            "on_demand_rate": _dollars(found.on_demand_usd_per_hour),
            "note": found.note,
        }

    def up(self) -> SliceView:
        """Create it, or find it if it exists as asked, and wait until it is ready."""
        view = self._call(lambda fleet, say: fleet.up(self._spec(), say))
        print(f"{self.name} is ready, and costs {wording.price(view)} until down().")
        return view

    def down(self) -> None:
        """Delete it with its disks, without asking. It is no error if it is gone already."""
        try:
            self._call(lambda fleet, say: fleet.down(self.name, say))
        except NotFound as absence:
            return print(absence)
        return print(f"{self.name} is deleted.")

    def info(self) -> SliceView | None:
        try:
            return self._call(lambda fleet, _: fleet.status(self.name))
        except NotFound:
            return None

    def scale(self, new_accelerator: str) -> None:
        self._call(lambda fleet, say: fleet.scale(self.name, new_accelerator, say))
        self.accelerator = hardware.parse(new_accelerator).name

    def setup(self, extra_pip: str | Sequence[str] = "", python_version: str | None = None) -> None:
        asked = amended(RunSpec(""), pip=extra_pip, python=python_version)
        self._call(
            lambda f, say: environment.setup(f, self.name, asked.pip or "", asked.python, say)
        )

    def verify(self) -> bool:
        """Prints what JAX sees on each worker."""
        found = self._call(lambda fleet, say: environment.verify(fleet, self.name, say))
        devices = [
            f"worker {w.worker}: {wording.count(w.devices or 0, 'device')}" for w in found.workers
        ]
        print(*devices, *found.notes, *(found.problems or ["All workers are verified."]), sep="\n")
        return found.ok

    def ssh(self, cmd: str, worker: int = 0) -> str:
        """What it printed. Raises HostError if it fails."""
        return _output(
            self._call(lambda f, say: f.hosts.execute(self.name, cmd, [worker], say=say))[0]
        )

    def ssh_all(self, cmd: str) -> builtins.list[str]:
        """What it printed on each worker."""
        answers = self._call(lambda fleet, say: fleet.hosts.execute(self.name, cmd, say=say))
        by_worker = {worker: _output(answer) for answer in answers for worker in answer.workers}
        return [by_worker[worker] for worker in sorted(by_worker)]

    def upload(self, local: str | Path, remote: str) -> None:
        self._call(lambda fleet, say: fleet.files.upload(self.name, local, remote, say=say))

    def download(self, remote: str, local: str | Path, worker: int = 0) -> None:
        self._call(lambda fleet, say: fleet.files.download(self.name, remote, local, worker, say))

    def collect(
        self, remote_files: str | Sequence[str], local_dir: str | Path = "./outputs"
    ) -> builtins.list[str]:
        paths = [remote_files] if isinstance(remote_files, str) else remote_files
        written = self._call(lambda f, say: f.files.collect(self.name, paths, local_dir, say=say))
        print(f"Copied {wording.count(len(written), 'file')} to {local_dir}.")
        return [str(path) for path in written]

    def repl(self, setup_cmd: str | None = None) -> None:
        self._call(lambda fleet, say: debugging.repl(fleet, self.name, setup_cmd, say))

    def tunnel(self, remote_port: int, local_port: int | None = None, worker: int = 0) -> None:
        """Until Ctrl-C. It listens on loopback alone."""

        async def hold(fleet: Fleet, say: Say) -> None:
            local = remote_port if local_port is None else local_port
            async with fleet.hosts.tunnel(self.name, remote_port, local, worker, say) as port:
                say(f"127.0.0.1:{port} leads to {remote_port} on worker {worker}, until Ctrl-C.")
                await asyncio.Event().wait()

        with contextlib.suppress(KeyboardInterrupt):
            self._call(hold)

    def cost_summary(self) -> float | None:
        """Prints and returns an estimate in USD, even after `down`; None if it has no price."""
        cost = self._call(lambda fleet, _: fleet.cost(self.name))
        items = [item for item in cost.items if item.zone == self.zone]
        hours, usd = sum(item.hours for item in items), replace(cost, items=tuple(items)).usd
        print(f"{self.name}: about {wording.money(usd)} for {hours:,.2f} hours.")
        return _dollars(usd)


def _dollars(usd: Decimal | None) -> float | None:
    return None if usd is None else float(usd)


def _output(answer: Answer) -> str:
    if answer.status != 0:
        raise HostError(
            "\n".join([wording.answer_heading(answer), *wording.answer_lines(answer)[-20:]])
        )
    return answer.output.strip()

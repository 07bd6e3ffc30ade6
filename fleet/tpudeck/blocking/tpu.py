"""One slice and its run, for a script or a notebook."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tpudeck.blocking.machine import Machine
from tpudeck.blocking.options import amended, checked, seconds
from tpudeck.blocking.storage import GCS
from tpudeck.errors import Conflict, NotFound, TpudeckError
from tpudeck.fleet import Fleet
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck.model.runs import RESUME_FLAG, RunSpec
from tpudeck.model.text import inert
from tpudeck.model.views import RunView
from tpudeck.workflows import debugging, training


class StillRunning(TpudeckError, TimeoutError):
    """A wait has run out of time."""


@checked
class TPU(Machine):
    """Every method blocks, prints its progress, and raises a TpudeckError when it fails.

    Ctrl-C never stops a run or deletes a slice. Where a method takes `**options`, they are fields
    of RunSpec, written as in a run file: `budget=50`, `hang_timeout="10m"`, `pip=["wandb"]`.
    """

    def run(
        self,
        cmd: str,
        env: Mapping[str, object] | None = None,
        secrets: Sequence[str] | None = None,
        sync: str | Path | None = None,
        *,
        replace: bool = False,
        **options: Any,
    ) -> None:
        """Returns once every worker has started it. Without `sync`, the last folder is sent.

        It is a new run, called `name`, unless `resume` names one to continue.
        """

        async def launch(fleet: Fleet, say: Say) -> None:
            last = RunSpec("")
            with contextlib.suppress(NotFound):  # its credentials, which this run does not take
                last = await training.carried_on(fleet, self.name, cmd)
            base = RunSpec("", last.sync, pip=last.pip, python=last.python, unsynced=last.unsynced)
            if options.get("resume"):  # which has code and packages of its own
                base = RunSpec("")
            elif sync is None and last.sync:
                say(f"Sending {last.sync} again, as the last launch did.")
            spec = amended(base, command=cmd, env=env, secrets=secrets, sync=sync, **options)
            view = await fleet.status(self.name, prices=False)
            if view.run and view.run.command and not view.run.ended and not replace:
                raise Conflict(
                    f"{self.name} has a live run. Pass replace=True, or kill() it first."
                )
            await fleet.run(view, spec, replace=replace, say=say)
            say(f"Started: {cmd}")

        self._call(launch)

    def run_with_resume(
        self,
        cmd: str,
        gcs: GCS | str | None = None,
        run_name: str | None = None,
        resume_flag: str = RESUME_FLAG,
        **options: Any,
    ) -> None:
        """Every attempt gets the flag with the newest complete step, if there is one."""
        self.run(cmd, **{**self._resuming(gcs, run_name, resume_flag), **options})

    def run_once(
        self,
        cmd: str,
        sync: str | Path | None = None,
        collect_files: Sequence[str] | None = None,
        gcs: GCS | str | None = None,
        notify_url: str | None = None,
        **options: Any,
    ) -> bool:
        """Up, setup, run, collect into ./outputs, notify and down. Returns whether it succeeded."""
        resuming = self._resuming(gcs, options.pop("run_name", None), RESUME_FLAG)
        options = {"collect_to": "outputs" if collect_files else None, **resuming, **options}
        spec = amended(
            RunSpec(""), command=cmd, sync=sync, collect=collect_files, notify=notify_url, **options
        )
        return _succeeded(self._call(lambda f, say: training.run_once(f, self._spec(), spec, say)))

    def watch(self, cmd: str, max_retries: int = 5, resume: str | None = None) -> bool:
        """Run it through preemptions, with the last launch's code, secrets and checkpoints."""
        return _succeeded(
            self._call(lambda f, say: training.watch(f, self.name, cmd, max_retries, say, resume))
        )

    def wait(self, timeout: float | str | None = None) -> bool:
        """Return whether the run succeeded. `timeout` is in seconds, or written like "2h"."""
        limit = None if timeout is None else seconds("timeout", timeout)

        try:
            run = self._call(lambda fleet, say: asyncio.wait_for(fleet.wait(self.name, say), limit))
        except TimeoutError:
            said = f"The run on {self.name} has not ended in that time. It carries on."
            raise StillRunning(said) from None
        return _succeeded(run)

    def kill(self) -> None:
        self._call(lambda fleet, _: fleet.kill(self.name))

    def debug(self, cmd: str, port: int = debugging.DEBUG_PORT) -> None:
        with contextlib.suppress(KeyboardInterrupt):
            self._call(lambda fleet, say: debugging.debug(fleet, self.name, cmd, port, say))

    def is_running(self) -> bool:
        """True too while it is being restarted or recovered."""
        view = self.info()
        return bool(view and view.run and not view.run.ended)

    def logs(self, lines: int = 50, follow: bool = True) -> str | None:
        """Prints them until the run ends, or Ctrl-C. Without `follow`, returns them too."""
        kept: list[str] = []

        async def read(fleet: Fleet, say: Say) -> None:
            async for batch in fleet.logs(self.name, last=lines, follow=follow, say=say):
                if text := "\n".join(f"w{line.worker} | {inert(line.text)}" for line in batch):
                    say(text)
                    kept.extend([text] * (not follow))

        with contextlib.suppress(KeyboardInterrupt):
            self._call(read)
        return None if follow else "\n".join(kept)

    def health_pretty(self) -> None:
        view = self._call(lambda fleet, _: fleet.status(self.name))
        print("\n".join(wording.report(view)))

    def _resuming(self, gcs: GCS | str | None, run_name: str | None, flag: str) -> dict[str, Any]:
        if not gcs:
            return {}
        bucket = GCS(gcs, self.project) if isinstance(gcs, str) else gcs
        return {"resume_flag": flag, "checkpoints": bucket.checkpoint_path(run_name or self.name)}


def _succeeded(run: RunView) -> bool:
    print(inert(f"The run {run.name} {run.state}: {run.reason.rstrip('.')}."))
    return run.state == "succeeded"

"""Actions that stop, restart or delete."""

from functools import partial

from tpudeck import Conflict, SliceView
from tpudeck.model import wording
from tpudeck.model.attention import holds_quota_for_nothing
from tpudeck.model.progress import Say
from tpudeck.slices import power
from tpudeck_tui.cockpit.handlers.doer import Doer
from tpudeck_tui.messages import stakes


def _has_own_run(view: SliceView) -> None:
    if view.run is None or (view.run.attached and not (view.run.ended and view.run.command)):
        raise Conflict(f"{view.name} has no run that tpudeck started.")


def _has_live_run(view: SliceView) -> None:
    if view.run is None or (view.run.ended and not view.run.teardown):  # which it would call off
        raise Conflict(f"{view.name} has no live run from tpudeck.")
    view.require_killable()


class Changing(Doer):
    def action_restart(self) -> None:
        async def restart(view: SliceView, say: Say) -> str:
            run = await self.fleet.restart(view, say)
            if view.run and view.run.name != run.name:
                return f"{view.run.name} had succeeded, so a new run, {run.name}, has started."
            return f"Attempt {run.attempt} has started on {view.name}."

        losses = partial(stakes.losses, action="restart")
        self.confirm(self.chosen(_has_own_run), "Restart the run on", losses, restart)

    def action_kill(self) -> None:
        async def kill(view: SliceView, _: Say) -> str:
            return stakes.killed(view, await self.fleet.kill(view))

        views = self.chosen(_has_live_run)
        verb = "Detach from" if all(v.run and v.run.attached for v in views) else "Stop the run on"
        self.confirm(views, verb, partial(stakes.losses, action="kill"), kill)

    def action_recreate(self) -> None:
        async def recreate(view: SliceView, say: Say) -> str:
            await self.fleet.recreate(view, say)
            return f"{view.name} is recreated."

        views = self.chosen(lambda view: view.slice.require("recreate"))
        self.confirm(
            views, "Recreate", partial(stakes.losses, action="recreate"), recreate, "recreate"
        )

    def action_delete(self) -> None:
        async def delete(view: SliceView, say: Say) -> str:
            await self.fleet.down(view, say)
            return f"{view.name} is deleted."

        losses = partial(stakes.losses, action="delete")
        views = self.chosen(lambda view: view.slice.require("delete"))
        self.confirm(views, "Delete", losses, delete, "delete")

    def action_clear(self) -> None:
        async def clear(view: SliceView, say: Say) -> str:
            await self.fleet.clear(view, say)
            return f"{view.name} is cleared."

        if not (dead := list(filter(holds_quota_for_nothing, self.cockpit.page.in_sight()))):
            self.cockpit.tell("None of these slices is dead and holding quota.")
        self.confirm(dead, "Clear", lambda _: [stakes.CLEARING], clear, "clear")

    def action_stop(self) -> None:
        async def stop(view: SliceView, say: Say) -> str:
            await self.fleet.stop(view, say)
            return f"{view.name} is stopped."

        views = self.chosen(lambda view: power.check(view.slice, on=False))
        self.confirm(views, "Stop", partial(stakes.losses, action="stop"), stop, "stop")

    def action_start(self) -> None:
        async def start(view: SliceView, say: Say) -> str:
            await self.fleet.start(view, say)
            return f"{view.name} is started."

        views = self.chosen(lambda view: power.check(view.slice, on=True))
        self.confirm(views, "Start", lambda view: [f"It will cost {wording.price(view)}."], start)

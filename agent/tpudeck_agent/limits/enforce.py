"""The process that holds a run's guards, on every worker.

It is a child of the agent, which reads a Post from each line that it prints.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import sys
import time
from dataclasses import replace

from tpudeck_agent.daemon.client import LocalClient
from tpudeck_agent.limits import delete_slice, logins, rules
from tpudeck_agent.limits.collect import Salvage
from tpudeck_agent.limits.meter import Meter
from tpudeck_agent.limits.rules import Rule, Scene
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import (
    Assignment,
    Bulletin,
    Event,
    Order,
    Post,
    Report,
    Reprieve,
    Standing,
    Status,
)
from tpudeck_agent.standalone.bucket import Bucket
from tpudeck_agent.system import api, chips
from tpudeck_agent.system.api import ApiError

_TICK, _EAGER_TICK, _EAGER_FOR = 5.0, 0.5, 60.0
_LAST_WORDS = 1.5  # seconds for a watcher to copy the event, and for a notice to leave
_AGAIN = 20.0
_BULLETIN_EVERY = 10.0
_SILENCE_WORTH_A_NOTICE = 60.0
_BECAUSE = {
    "budget": ("budget", "its budget is spent"),
    "teardown": ("deleted", "its run has ended, and had --teardown"),
    "idle": ("idle", "nothing has used it for the time that --idle-timeout allows"),
}


def main(layout: Layout) -> None:
    with contextlib.suppress(ConnectionError):  # the agent has gone
        Warden(layout, wire.decode(Assignment, json.load(sys.stdin))).serve()


class Warden:
    def __init__(self, layout: Layout, run: Assignment) -> None:
        assert run.guard
        self._layout, self._run, self._guard = layout, run, run.guard
        self._agent, self._meter = LocalClient(), Meter(layout, run)
        self._rates = list(run.guard.rates.values())
        self._standing, self._attempt = Standing(), 0
        self._salvage: Salvage | None = None
        self._used = self._live = self._uncapped = self._heard = time.monotonic()
        self._next_try = self._next_reading = 0.0
        self._leader_wrote: float | None = None

    def serve(self) -> None:
        change, wait = None, 0.0
        while True:
            status = wire.decode(Status, self._agent.ask("status", since=change, wait=wait))
            if status.run_id != self._run.run_id or status.report is None:
                return
            scene = self._look(status)
            self._post()
            if self._run.worker == 0:
                self._warn(scene)
            if self._run.worker < 2:  # worker 1 speaks for a silent worker 0
                self._warn_of_silence(scene)
            rule = rules.due(self._run, self._guard, scene)
            if rule and time.monotonic() >= self._next_try:
                self._release(rule)
            change, wait = status.change, self._pause(scene)

    def _spent(self) -> float | None:
        if len(self._rates) > 1:  # a recovery may have taken the run to another zone
            with contextlib.suppress(ApiError, KeyError):
                self._rates = [self._guard.rates[api.zone()]]
        if not self._rates:
            return None
        return self._guard.spent + max(self._rates) * self._meter.seconds() / 3600

    def _pause(self, scene: Scene) -> float:
        if 0 < (scene.capped_for or scene.ended_for) < _EAGER_FOR:
            return _EAGER_TICK  # another worker's report does not wake us
        left = (self._guard.budget or 0) - (self._spent() or 0)
        rate = max(self._rates, default=0)
        return min(left / rate * 3600, _TICK) if left > 0 and rate else _TICK

    def _look(self, status: Status) -> Scene:
        run, guard, order, own = self._run, self._guard, status.order, status.report
        assert own
        roll = [wire.decode(Report, r) for r in self._agent.ask("roll")] if not run.worker else []
        capped = guard.budget is not None and (self._spent() or 0) >= guard.budget
        capped = capped or any(report.standing.capped for report in roll)
        over, unused = rules.is_over(order, own), rules.is_unused(run, order, own)
        now, self._attempt = time.monotonic(), own.attempt
        self._uncapped = self._uncapped if capped else now
        self._live = self._live if over else now
        leaderless = bool(run.worker and status.link_trouble)
        unheard = leaderless if run.worker else len(roll) < len(run.peers)
        if not unheard or (leaderless and unused and self._leader_has_written(now)):
            self._heard = now

        held = unused and bool(chips.holders())
        # Where no chips are found, their use is unknown.
        if not unused or held or guard.idle is None or not chips.devices() or logins.anyone():
            self._used = now
        idle = guard.idle is not None and now > self._used and now - self._used >= guard.idle
        secured, missing = self._secure(own.job if (over or capped) and not own.busy else None)
        standing = Standing(capped, idle, held, secured, missing, budget=guard.budget)
        others = [report for report in roll if report.worker]
        if guard.teardown and order and over and order.phase != "stopped":
            reprieve = self._reprieve(order, replace(own, standing=standing), others)
            standing = replace(standing, reprieve=reprieve)
        self._standing = standing
        return Scene(
            order,
            replace(own, standing=self._standing),
            others,
            leaderless=leaderless,
            capped_for=now - self._uncapped if capped else None,
            ended_for=now - self._live,
            unheard_for=now - self._heard,
        )

    def _reprieve(self, order: Order, own: Report, others: list[Report]) -> Reprieve | None:
        """Kept on disk, so that it outlasts its cause, the worker that saw it and a reboot."""
        deed = f"reprieve.{order.epoch}"
        if why := self._meter.done.get(deed):
            return Reprieve(order.epoch, why)
        # Another's `held` alone may date from before the end, when it watched someone's trainer.
        found = rules.reprieve(order, [own, *(r for r in others if r.standing.reprieve)])
        everyone = len(others) + 1 == len(self._run.peers)
        if not found and everyone and (why := rules.unfound(order, [own, *others])):
            found = Reprieve(order.epoch, why)
        if found:
            self._meter.mark(deed, found.why)
        return found

    def _leader_has_written(self, now: float) -> bool:
        """Whether it has posted again in the bucket, and so is alive and only cut off from us."""
        if not (depot := self._run.depot) or now < self._next_reading:
            return False
        before, self._next_reading = self._leader_wrote, now + _BULLETIN_EVERY
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            bucket = Bucket(depot.endpoint, depot.bucket, depot.prefix)
            posted = bucket.get(f"status/{self._run.run_id}.json")
            last = wire.decode(Bulletin, json.loads(posted or b"{}"))
            if last.status.report and last.status.report.worker == 0:
                self._leader_wrote = last.time
        return before is not None and before != self._leader_wrote

    def _secure(self, job: int | None) -> tuple[int | None, tuple[str, ...]]:
        """Returns the job if what it left is safe, and the requested paths that are not here."""
        if self._salvage and self._salvage.job != job:
            self._salvage.abandoned, self._salvage = True, None
        if job is None:
            return None, ()
        if (missing := self._meter.done.get(f"secured.{job}")) is not None:
            return job, tuple(missing)
        if self._salvage is None:
            self._salvage = Salvage(self._layout, self._run, self._guard, job)
            self._salvage.start()
        if self._salvage.finished:
            self._meter.mark(f"secured.{job}", self._salvage.missing)
            return job, self._salvage.missing
        if trouble := self._salvage.trouble:
            text = f"Worker {self._run.worker} cannot save its logs and files to the bucket"
            self._tell_once(f"unsaved.{job}", "idle", f"{text}: {trouble}")
        return None, ()

    def _warn(self, scene: Scene) -> None:
        guard, spent, order = self._guard, self._spent() or 0, scene.order
        if guard.budget is not None and spent >= rules.WARN_AT * guard.budget:
            text = f"{rules.WARN_AT:.0%} of the budget of ${guard.budget:,.2f} is spent"
            self._tell_once("warned", "budget", f"{text}. At the cap the slice is deleted")
        if order and (reprieve := scene.own.standing.reprieve):
            text = f"The slice is not torn down, and is still billed: {reprieve.why}"
            self._tell_once(f"kept.{order.serial}", "idle", text)
        if guard.deletes and "asked" not in self._meter.done:  # no launch could, of a queued slice
            allowed, why = delete_slice.permission(guard)
            self._meter.mark("asked")
            if allowed is False:
                self._tell_once("refused", "budget", f"The hosts may not delete the slice: {why}")

    def _warn_of_silence(self, scene: Scene) -> None:
        """Say, with at least half of the wait left, that the slice is to go without a worker."""
        run, guard, order = self._run, self._guard, scene.order
        if not order or not rules.is_unused(run, order, scene.own):
            return
        torn_down = guard.teardown and order.phase != "stopped" and not scene.own.standing.reprieve
        if not torn_down and guard.idle is None:
            return
        patience = rules.patience(run, guard, "teardown" if torn_down else "idle")
        silence = min(scene.unheard_for, scene.ended_for) if torn_down else scene.unheard_for
        if silence < min(patience / 2, _SILENCE_WORTH_A_NOTICE):
            return
        heard = {report.worker for report in (scene.own, *scene.others)}
        silent = 0 if run.worker else min(set(range(len(run.peers))) - heard)
        text = (
            f"Worker {silent} does not answer. Unless it does within {patience - silence:.0f}"
            " seconds, the slice may be deleted with whatever only that worker holds"
        )
        if torn_down:
            text += ". `tpudeck kill` calls teardown off"
        self._tell_once(f"silent.{order.serial}", "idle", text)

    def _release(self, rule: Rule) -> None:
        kind, because = _BECAUSE[rule]
        self._next_try = time.monotonic() + _AGAIN
        try:
            if not self._still_due(rule) or not delete_slice.target(self._run, self._guard):
                return
            self._standing = replace(self._standing, leaving=True)
            self._post()
            self._tell_once(f"leaving.{rule}", kind, f"Deleting the slice: {because}", file=True)
            time.sleep(_LAST_WORDS)
            if self._still_due(rule) and (url := delete_slice.target(self._run, self._guard)):
                api.call("DELETE", url)
        except ApiError as error:
            print(f"could not delete the slice: {error}", file=sys.stderr)
            if error.lasting:
                text = f"The slice could not be deleted, and is still billed: {error}"
                fix = f". {delete_slice.remedy(self._guard)}" if error.status == 403 else ""
                self._tell_once("undeleted", "budget" if rule == "budget" else "idle", text + fix)

    def _still_due(self, rule: Rule) -> bool:
        status = wire.decode(Status, self._agent.ask("status"))
        if status.run_id != self._run.run_id or status.order is None:
            return status.run_id == self._run.run_id and rule == "budget"
        if rule != "budget" and (depot := self._run.depot):  # a restart may be waiting there
            try:
                orders = Bucket(depot.endpoint, depot.bucket, depot.prefix).get(depot.orders)
                wished = json.loads(orders or b"{}").get("run", {})
            except (OSError, ValueError, http.client.HTTPException):
                return False
            if wished.get("run_id") != self._run.run_id or wished["epoch"] > status.order.epoch:
                return False
            if rule == "teardown" and wished["stopped"]:
                return False
        return rules.due(self._run, self._guard, self._look(status)) == rule

    def _tell_once(self, deed: str, kind: str, text: str, file: bool = False) -> None:
        if deed in self._meter.done:
            return
        run, name = self._run, f"{self._run.incarnation}.{self._run.worker}.{deed}"
        event = Event(name, kind, text, self._attempt, time.time(), by=f"worker {run.worker}")
        self._post(event)
        self._meter.mark(deed)
        if run.depot and (file or run.worker):  # only the leader's timeline is uploaded
            bucket = Bucket(run.depot.endpoint, run.depot.bucket, run.depot.prefix)
            with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
                bucket.put(f"events/{run.run_id}/{name}", wire.encode(event))

    def _post(self, event: Event | None = None) -> None:
        print(wire.encode(Post(self._standing, self._spent(), event)).decode(), flush=True)

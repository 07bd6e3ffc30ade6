"""Enforce a run's limits: a child of the agent on every worker, which prints what it finds."""

import contextlib
import sys
import time
from dataclasses import replace

from tpudeck_agent.cloud import api
from tpudeck_agent.cloud.api import ApiError
from tpudeck_agent.cloud.bucket import ERRORS, RunBucket
from tpudeck_agent.limits import delete_slice, logins, rules
from tpudeck_agent.limits.collect import Collector
from tpudeck_agent.limits.meter import Meter
from tpudeck_agent.limits.rules import LimitView, Rule
from tpudeck_agent.protocol import wire
from tpudeck_agent.protocol.client import LocalClient
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import (
    Assignment,
    Event,
    LimitStatus,
    Order,
    Report,
    TeardownSkipped,
)
from tpudeck_agent.system import chips

_TICK, _EAGER_TICK, _EAGER_FOR = 5.0, 0.5, 60.0
_DELETE_DELAY = 1.5  # seconds for a watcher to copy the event, and for a notice to leave
_RETRY_AFTER = 20.0
_READ_STATUS_EVERY = 10.0
_SILENCE_WORTH_A_NOTICE = 60.0
_EVENTS = {
    "budget": ("budget", "its budget is spent"),
    "teardown": ("deleted", "its run has ended, and had --teardown"),
    "idle": ("idle", "nothing has used it for the time that --idle-timeout allows"),
}


def main(layout: Layout) -> None:
    with contextlib.suppress(ConnectionError):  # the agent has gone
        Enforcer(layout, wire.loads(Assignment, sys.stdin.read())).serve()


class Enforcer:
    def __init__(self, layout: Layout, run: Assignment) -> None:
        assert run.guard
        self._layout, self._run, self._guard = layout, run, run.guard
        self._agent, self._meter = LocalClient(), Meter(layout, run)
        self._rates = list(run.guard.rates.values())
        self._limits, self._attempt = LimitStatus(), 0
        self._collector: Collector | None = None
        self._used = self._live = self._uncapped = self._heard = time.monotonic()
        self._next_try = self._next_reading = 0.0
        self._leader_wrote: float | None = None

    def serve(self) -> None:
        change, wait = None, 0.0
        while True:
            status = self._agent.status(since=change, wait=wait)
            if status.run_id != self._run.run_id or status.report is None:
                return
            view = self._observe(status)
            self._report()
            if self._run.worker == 0:
                self._warn(view)
            if self._run.worker < 2:  # worker 1 warns if worker 0 is the silent one
                self._warn_of_silence(view)
            rule = rules.due(self._run, self._guard, view)
            if rule and time.monotonic() >= self._next_try:
                self._delete(rule)
            change, wait = status.change, self._pause(view)

    def _spent(self) -> float | None:
        if len(self._rates) > 1:  # a recovery may have taken the run to another zone
            with contextlib.suppress(ApiError, KeyError):
                self._rates = [self._guard.rates[api.zone()]]
        if not self._rates:
            return None
        return self._guard.spent + max(self._rates) * self._meter.seconds() / 3600

    def _pause(self, view: LimitView) -> float:
        if 0 < (view.capped_for or view.ended_for) < _EAGER_FOR:
            return _EAGER_TICK  # another worker's report does not wake us
        left = (self._guard.budget or 0) - (self._spent() or 0)
        rate = max(self._rates, default=0)
        return min(left / rate * 3600, _TICK) if left > 0 and rate else _TICK

    def _observe(self, status: wire.Status) -> LimitView:
        run, guard, order, own = self._run, self._guard, status.order, status.report
        assert own
        heard = [] if run.worker else self._agent.reports()
        capped = guard.budget is not None and (self._spent() or 0) >= guard.budget
        capped = capped or any(report.standing.capped for report in heard)
        over, unused = rules.is_over(order, own), rules.is_unused(run, order, own)
        now, self._attempt = time.monotonic(), own.attempt
        self._uncapped = self._uncapped if capped else now
        self._live = self._live if over else now
        leaderless = bool(run.worker and status.link_trouble)
        unheard = leaderless if run.worker else len(heard) < len(run.peers)
        if not unheard or (leaderless and unused and self._leader_has_written(now)):
            self._heard = now

        held = unused and bool(chips.holders())
        # Where no chips are found, their use is unknown.
        if not unused or held or guard.idle is None or not chips.devices() or logins.anyone():
            self._used = now
        idle = guard.idle is not None and now > self._used and now - self._used >= guard.idle
        secured, missing = self._collect(own.job if (over or capped) and not own.busy else None)
        standing = LimitStatus(capped, idle, held, secured, missing, budget=guard.budget)
        others = [report for report in heard if report.worker]
        if guard.teardown and order and over and order.phase != "stopped":
            reprieve = self._teardown_skipped(order, replace(own, standing=standing), others)
            standing = replace(standing, reprieve=reprieve)
        self._limits = standing
        return LimitView(
            order,
            replace(own, standing=self._limits),
            others,
            leaderless=leaderless,
            capped_for=now - self._uncapped if capped else None,
            ended_for=now - self._live,
            unheard_for=now - self._heard,
        )

    def _teardown_skipped(
        self, order: Order, own: Report, others: list[Report]
    ) -> TeardownSkipped | None:
        """Find why teardown is off, and save it to outlast its cause, its witness and a reboot."""
        key = f"reprieve.{order.epoch}"
        if why := self._meter.done.get(key):
            return TeardownSkipped(order.epoch, why)
        # Another's `held` alone may date from before the end, when it watched someone's trainer.
        found = rules.teardown_skipped(order, [own, *(r for r in others if r.standing.reprieve)])
        everyone = len(others) + 1 == len(self._run.peers)
        if not found and everyone and (why := rules.missing_paths(order, [own, *others])):
            found = TeardownSkipped(order.epoch, why)
        if found:
            self._meter.mark(key, found.why)
        return found

    def _leader_has_written(self, now: float) -> bool:
        """Whether it has posted again in the bucket, and so is alive and only cut off from us."""
        if not self._run.depot or now < self._next_reading:
            return False
        before, self._next_reading = self._leader_wrote, now + _READ_STATUS_EVERY
        with contextlib.suppress(*ERRORS):
            last = RunBucket(self._run).status()
            if last and last.status.report and last.status.report.worker == 0:
                self._leader_wrote = last.time
        return before is not None and before != self._leader_wrote

    def _collect(self, job: int | None) -> tuple[int | None, tuple[str, ...]]:
        """Return the job if what it left is safe, and the requested paths that are not here."""
        if self._collector and self._collector.job != job:
            self._collector.abandoned, self._collector = True, None
        if job is None:
            return None, ()
        if (missing := self._meter.done.get(f"secured.{job}")) is not None:
            return job, tuple(missing)
        if self._collector is None:
            self._collector = Collector(self._layout, self._run, self._guard, job)
            self._collector.start()
        if self._collector.finished:
            self._meter.mark(f"secured.{job}", self._collector.missing)
            return job, self._collector.missing
        if trouble := self._collector.trouble:
            text = f"Worker {self._run.worker} cannot save its logs and files to the bucket"
            self._announce_once(f"unsaved.{job}", "idle", f"{text}: {trouble}")
        return None, ()

    def _warn(self, view: LimitView) -> None:
        guard, spent, order = self._guard, self._spent() or 0, view.order
        if guard.budget is not None and spent >= rules.WARN_AT * guard.budget:
            text = f"{rules.WARN_AT:.0%} of the budget of ${guard.budget:,.2f} is spent"
            self._announce_once("warned", "budget", f"{text}. At the cap the slice is deleted")
        if order and (reprieve := view.own.standing.reprieve):
            text = f"The slice is not torn down, and is still billed: {reprieve.why}"
            self._announce_once(f"kept.{order.serial}", "idle", text)
        if guard.deletes and "asked" not in self._meter.done:  # no launch could, of a queued slice
            allowed, why = delete_slice.permission(guard)
            self._meter.mark("asked")
            if allowed is False:
                self._announce_once(
                    "refused", "budget", f"The hosts may not delete the slice: {why}"
                )

    def _warn_of_silence(self, view: LimitView) -> None:
        """Say, with at least half of the wait left, that the slice is to go without a worker."""
        run, guard, order = self._run, self._guard, view.order
        if not order or not rules.is_unused(run, order, view.own):
            return
        torn_down = guard.teardown and order.phase != "stopped" and not view.own.standing.reprieve
        if not torn_down and guard.idle is None:
            return
        limit = rules.silence_limit(run, guard, "teardown" if torn_down else "idle")
        silence = min(view.unheard_for, view.ended_for) if torn_down else view.unheard_for
        if silence < min(limit / 2, _SILENCE_WORTH_A_NOTICE):
            return
        heard = {report.worker for report in (view.own, *view.others)}
        silent = 0 if run.worker else min(set(range(len(run.peers))) - heard)
        text = (
            f"Worker {silent} does not answer. Unless it does within {limit - silence:.0f}"
            " seconds, the slice may be deleted with whatever only that worker holds"
        )
        if torn_down:
            text += ". `tpudeck kill` calls teardown off"
        self._announce_once(f"silent.{order.serial}", "idle", text)

    def _delete(self, rule: Rule) -> None:
        kind, because = _EVENTS[rule]
        self._next_try = time.monotonic() + _RETRY_AFTER
        try:
            if not self._still_due(rule) or not delete_slice.target(self._run, self._guard):
                return
            self._limits = replace(self._limits, leaving=True)
            self._report()
            self._announce_once(
                f"leaving.{rule}", kind, f"Deleting the slice: {because}", file=True
            )
            time.sleep(_DELETE_DELAY)
            if self._still_due(rule) and (url := delete_slice.target(self._run, self._guard)):
                api.call("DELETE", url)
        except ApiError as error:
            print(f"could not delete the slice: {error}", file=sys.stderr)
            if error.lasting:
                text = f"The slice could not be deleted, and is still billed: {error}"
                fix = f". {delete_slice.remedy(self._guard)}" if error.status == 403 else ""
                self._announce_once(
                    "undeleted", "budget" if rule == "budget" else "idle", text + fix
                )

    def _still_due(self, rule: Rule) -> bool:
        status = self._agent.status()
        if status.run_id != self._run.run_id or status.order is None:
            return status.run_id == self._run.run_id and rule == "budget"
        if rule != "budget" and self._run.depot:  # a restart may be waiting in the bucket
            try:
                orders = RunBucket(self._run).orders()
            except ERRORS:
                return False
            if not orders or orders["epoch"] > status.order.epoch:
                return False
            if rule == "teardown" and orders["stopped"]:
                return False
        return rules.due(self._run, self._guard, self._observe(status)) == rule

    def _announce_once(self, key: str, kind: str, text: str, file: bool = False) -> None:
        if key in self._meter.done:
            return
        run, name = self._run, f"{self._run.incarnation}.{self._run.worker}.{key}"
        event = Event(name, kind, text, self._attempt, time.time(), by=f"worker {run.worker}")
        self._report(event)
        self._meter.mark(key)
        if run.depot and (file or run.worker):  # only the leader's timeline is uploaded
            with contextlib.suppress(*ERRORS):
                RunBucket(run).put(f"events/{run.run_id}/{name}", wire.encode(event))

    def _report(self, event: Event | None = None) -> None:
        print(
            wire.encode(wire.LimitReport(self._limits, self._spent(), event)).decode(), flush=True
        )

"""What the leader remembers, and what it has heard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tpudeck_agent.protocol.wire import Order, Outlook, Past, Phase, Progress, Report

SAVE_GRACE = 30.0  # a person stopped it, so let the trainer save
CRASH_GRACE = 3.0  # a peer is gone, so no collective save can finish
NOTICE_GRACE = 300.0  # the power goes first, unless this is maintenance
ABSENT_AFTER = 15.0  # three heartbeats

Sign = Literal["exit", "setup", "lingering", "hang", "started_over"]


@dataclass(frozen=True)
class Trouble:
    """Why a job is being stopped. It is judged once every worker has given its account."""

    sign: Sign
    worker: int | None
    job: int
    lasted: float
    in_setup: bool = False


@dataclass(frozen=True)
class Plan:
    """It is saved before its order is sent."""

    order: Order
    outlook: Outlook = Outlook()
    trouble: Trouble | None = None
    crashes: int = 0  # in a row, without progress
    best_step: int | None = None
    best: dict[str, int] = field(default_factory=dict)  # of the other counters
    pause: float = 0.0
    first_step: int | None = None  # of the present attempt
    steps_lost: int = 0  # how far behind the last attempt it began
    taken_over: bool = False  # the process that an attached run watched is known to have ended

    def then(self, phase: Phase, reason: str, grace: float = 0.0, stacks: bool = False) -> Plan:
        before = self.order
        attempt = before.attempt + (phase == "running")
        order = Order(
            before.serial + 1,
            phase,
            attempt,
            before.epoch,
            reason,
            grace,
            stacks,
            self.outlook.past,
        )
        plan = replace(self, order=order, pause=0.0)
        return replace(plan, first_step=None, steps_lost=0) if phase == "running" else plan


@dataclass(frozen=True)
class Roll:
    """The workers' latest reports, seen from one order."""

    order: Order
    reports: Mapping[int, Report]  # in the order of their arrival
    silence: Mapping[int, float]  # for every worker, the seconds since it was last heard
    elapsed: float  # since the order was given

    @property
    def current(self) -> list[Report]:
        return [report for report in self.reports.values() if report.serial == self.order.serial]

    @property
    def complete(self) -> bool:
        return len(self.current) == len(self.silence)

    @property
    def absent(self) -> list[int]:
        return [worker for worker, seconds in self.silence.items() if seconds >= ABSENT_AFTER]

    @property
    def progress(self) -> dict[int, Progress]:
        """Of the workers that have started this order's attempt."""
        reports, attempt = self.reports.items(), self.order.attempt
        return {w: r.progress for w, r in reports if r.progress.attempt == attempt}

    def past(self, before: Past) -> Past:
        """With this attempt added."""
        read = self.progress.values()
        stepped = [progress for progress in read if progress.step is not None]
        fresh = not any(progress.resumed for progress in read)
        firsts = [(p.first, p.first_loss) for p in stepped if p.first is not None]
        saves = [step for step in (before.saved, *(p.saved for p in read)) if step is not None]
        origin, loss = before.origin, before.origin_loss
        if any(p.marks.keys() & {"epoch", "laps"} for p in stepped):
            origin = loss = None
        elif before.step is None and firsts and fresh:
            origin, loss = min(firsts, key=lambda first: first[0])
        return Past(
            origin=origin,
            origin_loss=loss,
            step=max((progress.step or 0 for progress in stepped), default=before.step),
            saved=max(saves, default=None),
            longest_gap=max([before.longest_gap, *(p.longest_gap for p in read)]),
        )

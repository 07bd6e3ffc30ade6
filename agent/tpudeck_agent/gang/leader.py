"""What worker 0 has heard from the gang. It is rebuilt from heartbeats after a restart."""

from tpudeck_agent.gang import decide
from tpudeck_agent.gang.plan import ABSENT_AFTER, Plan
from tpudeck_agent.protocol.wire import Assignment, Report


class Leader:
    def __init__(self, run: Assignment, now: float) -> None:
        self._reports: dict[int, Report] = {}
        self._heard_at = dict.fromkeys(range(len(run.peers)), now)
        self._serial, self._since = 0, now

    def add(self, report: Report, now: float) -> bool:
        """Take in a worker's report, and return whether it was news."""
        known = self._reports.get(report.worker)
        known = known if known and known.disk == report.disk else None
        if report.worker not in self._heard_at or (known and report.tick < known.tick):
            return False
        self._heard_at[report.worker] = now
        if known and report.tick == known.tick:
            return False
        self._reports.pop(report.worker, None)  # keep them in the order of their arrival
        self._reports[report.worker] = report
        return True

    def present(self, now: float) -> list[Report]:
        return [r for r in self._reports.values() if now - self._heard_at[r.worker] < ABSENT_AFTER]

    def decide(self, run: Assignment, plan: Plan, now: float) -> Plan:
        if plan.order.serial != self._serial:
            self._serial, self._since = plan.order.serial, now
        silence = {worker: now - at for worker, at in self._heard_at.items()}
        return decide.decide(run, plan, self._reports, silence, now - self._since)

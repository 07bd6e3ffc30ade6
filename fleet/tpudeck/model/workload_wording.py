"""How a workload's place in its cluster is put into words."""

from tpudeck.model.workloads import Workload


def place(workload: Workload) -> str:
    parts = [f"in {workload.cluster}/{workload.namespace}"]
    if workload.queue:
        parts.append(f"queue {workload.queue}")
    if workload.priority:
        parts.append(f"priority {workload.priority}")
    return ", ".join(parts)


def summary(workload: Workload) -> str:
    tool = f", from {workload.tool}" if workload.tool else ""
    return f"{place(workload)}{tool}; restarts: {workload.restarts}"

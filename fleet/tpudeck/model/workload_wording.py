"""How a workload's place in its cluster is put into words."""

from tpudeck.model.workloads import Workload


def place(workload: Workload) -> str:
    parts = [f"in {workload.cluster}/{workload.namespace}"]
    parts += [f"queue {workload.queue}"] * bool(workload.queue)
    parts += [f"priority {workload.priority}"] * bool(workload.priority)
    return ", ".join(parts)


def summary(workload: Workload) -> str:
    tool = f", from {workload.tool}" * bool(workload.tool)
    return f"{place(workload)}{tool}; restarts: {workload.restarts}"

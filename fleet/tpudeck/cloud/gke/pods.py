"""What a pod's status says of its worker. Pure functions."""

import math

from tpudeck.cloud.gke import objects
from tpudeck.cloud.gke.objects import ContainerStatus, Phase, seconds
from tpudeck.model.workloads import Life, Pod
from tpudeck_agent.diagnosis import Kind, Verdict

_PULLING = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MISCONFIGURED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_SIGNALLED = (137, 143)
_DENIED = ("denied", "forbidden", "unauthorized")
_SHUT_DOWN = ("Terminated", "NodeShutdown", "Shutdown", "NodeLost")
_TAKEN_BY = {
    "PreemptionByScheduler": "A pod of higher priority took its place",
    "EvictionByEvictionAPI": "Its node was drained, as for an upgrade or maintenance",
}
_AGAIN = "Restart it. A failure policy with restarts would do that by itself."


def read(pod: objects.Pod, worker: int, attempt: int) -> Pod:
    names = [container.name for container in pod.spec.main]
    main = [status for status in pod.status.container_statuses if status.name in names]
    broken = [s for s in pod.status.init_container_statuses if _failed_to_prepare(s)]
    staying = pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
    deadline = seconds(pod.metadata.deletion_timestamp)
    deleted_at = deadline - pod.metadata.deletion_grace_period_seconds if deadline else math.inf
    return Pod(
        name=pod.metadata.name,
        uid=pod.metadata.uid,
        worker=worker,
        attempt=attempt,
        node=pod.spec.node_name,
        address=pod.status.pod_ip,
        running=staying and bool(main) and all(status.state.running for status in main),
        lives=tuple(life for status in (*broken, *main) for life in _lives(status, deleted_at)),
        hindrance=_hindrance(pod, worker),
        disruption=_disruption(pod, worker),
    )


def holds_a_node(pod: objects.Pod) -> bool:
    return bool(pod.spec.node_name) and pod.status.phase not in ("Succeeded", "Failed")


def _failed_to_prepare(status: ContainerStatus) -> bool:
    """Return whether an init container failed. A sidecar is one too, and ends by a signal."""
    ending = status.state.terminated or (status.state.waiting and status.last_state.terminated)
    return bool(ending and ending.exit_code not in (0, *_SIGNALLED))


def _lives(status: ContainerStatus, deleted_at: float) -> list[Life]:
    """List a container's known starts. `deleted_at`, like their times, is in whole seconds."""

    def life(phase: Phase, number: int, replaced: bool = False) -> Life:
        began, ended = seconds(phase.started_at), seconds(phase.finished_at)
        oom_killed = phase.reason == "OOMKilled"
        signalled = phase.exit_code in _SIGNALLED and not oom_killed
        stopped = ended is not None and (ended >= deleted_at if signalled else ended > deleted_at)
        code = phase.exit_code
        return Life(status.name, number, began, ended, code, oom_killed, stopped, replaced)

    now, before = status.state.running or status.state.terminated, status.last_state.terminated
    if now is None:  # between two lives, the count is still that of the last
        return [life(before, status.restart_count, replaced=True)] if before else []
    earlier = (
        [life(before, status.restart_count - 1, True)] if before and status.restart_count else []
    )
    return [*earlier, life(now, status.restart_count)]


def _hindrance(pod: objects.Pod, worker: int) -> Verdict | None:
    status = pod.status
    if (unplaced := status.having("PodScheduled", "False")) and unplaced.reason == "Unschedulable":
        advice = (
            "Wait if the cluster is adding nodes. Otherwise check that a node pool of this type"
            " exists, and that nothing else runs on it."
        )
        return Verdict(
            "transient", worker, "No node can take it", (unplaced.message,), "wait", advice
        )
    for container in (*status.init_container_statuses, *status.container_statuses):
        if (waiting := container.state.waiting) is None:
            continue
        evidence = (f"{waiting.reason}: {waiting.message}",)
        if waiting.reason in _PULLING:
            denied = any(word in waiting.message.lower() for word in _DENIED)
            advice = (
                "Check the image's name and tag, and that the nodes' service account may read its"
                " registry. It holds its nodes meanwhile."
            )
            kind: Kind = "auth" if denied else "user_error"
            return Verdict(kind, worker, "Its image cannot be pulled", evidence, "stop", advice)
        if waiting.reason in _MISCONFIGURED:
            summary, advice = "Its container cannot be created", "Correct it, and submit it again."
            return Verdict("user_error", worker, summary, evidence, "stop", advice)
    return None


def _disruption(pod: objects.Pod, worker: int) -> Verdict | None:
    status, mark = pod.status, pod.status.having("DisruptionTarget")
    message = status.message or (mark.message if mark else "")
    evidence = (f"{status.reason or (mark.reason if mark else '')}: {message}",)
    if status.reason == "Evicted":
        if "memory" in message:
            summary, advice = "Its node ran short of memory", "Use less of the host's memory."
            return Verdict("oom_host", worker, summary, evidence, "stop", advice)
        summary, advice = "Its node ran short of disk", "Write large files to a bucket."
        return Verdict("disk_full", worker, summary, evidence, "stop", advice)
    if mark or status.reason in _SHUT_DOWN:
        summary = _TAKEN_BY.get(mark.reason if mark else "", "Its node was taken away")
        return Verdict("preempted", worker, summary, evidence, "restart", _AGAIN)
    if status.phase == "Failed" and status.reason:
        return Verdict("unknown", worker, "Its node gave it up", evidence, "restart", _AGAIN)
    for container in status.container_statuses:
        if (ending := container.state.terminated) and ending.reason == "StartError":
            summary, advice = "Its command cannot be started", "Check that the image has it."
            return Verdict("user_error", worker, summary, (ending.message,), "stop", advice)
    return None

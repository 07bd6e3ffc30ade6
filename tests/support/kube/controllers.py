"""Stand-ins for Kueue, the JobSet and Job controllers, the scheduler and the garbage collector.

They follow those projects' documents and source. Pods are made directly, with no Jobs between.
"""

import secrets
import time
from dataclasses import dataclass, field

from tests.support.kube.server import JOBSETS, KUEUE

SIGS = "jobset.sigs.k8s.io"
QUEUE_NAME = "kueue.x-k8s.io/queue-name"
NO_QUOTA = "couldn't assign flavors to pod set: insufficient unused quota for google.com/tpu"


def stamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def condition(kind, reason, message="", status="True"):
    about = {"reason": reason, "message": message, "lastTransitionTime": stamp()}
    return {"type": kind, "status": status, **about}


@dataclass
class Pod:
    name: str
    path: str
    containers: list
    node: str | None
    started: str
    code: int | None = None
    disrupted: bool = False


@dataclass
class Tracked:
    """One JobSet, as the controllers know it."""

    attempt: int = 0
    pods: list = field(default_factory=list)  # by worker
    ticket: str | None = None
    admitted: bool = False


class Controllers:
    def __init__(self, server, kubelet):
        self._call, self._kubelet = server.call, kubelet
        self.nodes = {}  # their labels
        self.tracked = {}  # by uid
        self.held = set()  # names that Kueue has no quota for

    def reconcile(self):
        jobsets = self._call("GET", f"{JOBSETS}/jobsets")["items"]
        for uid in self.tracked.keys() - {jobset["metadata"]["uid"] for jobset in jobsets}:
            self.remove_pods(self.tracked.pop(uid).pods)
        for jobset in jobsets:
            self._reconcile(jobset, self.tracked.setdefault(jobset["metadata"]["uid"], Tracked()))

    def _reconcile(self, jobset, its):
        about, status = jobset["metadata"], jobset.get("status", {})
        path = f"{JOBSETS}/namespaces/{about['namespace']}/jobsets/{about['name']}"
        if "deletionTimestamp" in about:
            self.remove_pods(its.pods)
            self._call("PATCH", path, {"metadata": {"finalizers": None}}, allow=[404])
        elif status.get("terminalState"):
            pass
        elif QUEUE_NAME in about.get("labels", {}) and not self._admit(jobset, its, path):
            self.remove_pods(its.pods)
        elif not its.pods or its.attempt != status.get("restarts", 0):
            self.remove_pods(its.pods)
            its.attempt = status.get("restarts", 0)
            its.pods = list(self._make_pods(jobset, its.attempt))
        elif failed := [pod for pod in its.pods if pod.code]:
            self._apply_failure_policy(jobset, its, failed[0], path)
        elif all(pod.code == 0 for pod in its.pods):
            done = condition("Completed", "AllJobsCompleted", "jobset completed successfully")
            self._set_status(path, terminalState="Completed", conditions=[done])

    def _admit(self, jobset, its, path):
        about = jobset["metadata"]
        admitted, tickets = (
            about["name"] not in self.held,
            f"{KUEUE}/namespaces/{about['namespace']}/workloads",
        )
        if its.ticket and admitted == its.admitted:
            return admitted
        conditions = [condition("QuotaReserved", "Pending", NO_QUOTA, "False")]
        if admitted:
            conditions = [condition(kind, kind) for kind in ("QuotaReserved", "Admitted")]
        elif its.admitted:
            conditions.append(
                condition("Evicted", "Preempted", "Preempted to accommodate a workload")
            )
        if its.ticket is None:
            its.ticket = f"jobset-{about['name']}-{about['uid'][:5]}"
            labels = {"kueue.x-k8s.io/job-uid": about["uid"]}
            kind = {"apiVersion": KUEUE.removeprefix("/apis/"), "kind": "Workload"}
            self._call("POST", tickets, kind | {"metadata": {"name": its.ticket, "labels": labels}})
        self._call("PATCH", f"{tickets}/{its.ticket}", {"status": {"conditions": conditions}})
        self._call("PATCH", path, {"spec": {"suspend": not admitted}}, allow=[404])
        its.admitted = admitted
        return admitted

    def _apply_failure_policy(self, jobset, its, pod, path):
        spec, counted = jobset["spec"], jobset.get("status", {}).get("restartsCountTowardsMax", 0)
        job, policy = spec["replicatedJobs"][0], spec.get("failurePolicy", {})
        rules = job["template"]["spec"].get("podFailurePolicy", {}).get("rules", ())
        reason = (
            "PodFailurePolicy" if any(_matches(r, pod) for r in rules) else "BackoffLimitExceeded"
        )
        fitting = (
            r["action"] for r in policy.get("rules", ()) if reason in r["onJobFailureReasons"]
        )
        action = next(fitting, "RestartJobSet")
        counted += action == "RestartJobSet"
        if action != "FailJobSet" and counted <= policy.get("maxRestarts", 0):
            return self._set_status(path, restarts=its.attempt + 1, restartsCountTowardsMax=counted)
        first = f"(first failed job: {jobset['metadata']['name']}-{job['name']}-0)"
        why = (
            "FailJobSetFailurePolicyAction",
            f"applying FailJobSet failure policy action {first}",
        )
        if action != "FailJobSet":
            why = (
                "ReachedMaxRestarts",
                f"jobset failed due to reaching max number of restarts {first}",
            )
        self.remove_pods([pod for pod in its.pods if pod.code is None])
        return self._set_status(
            path, terminalState="Failed", conditions=[condition("Failed", *why)]
        )

    def _set_status(self, path, **status):
        self._call("PATCH", f"{path}/status", {"status": status}, allow=[404])

    def remove_pods(self, pods):
        for pod in pods:
            for container in pod.containers:
                self._kubelet.end(pod.name, container)
            self._call("DELETE", f"{pod.path}?gracePeriodSeconds=0", allow=[404])
            pod.node = None
        pods.clear()

    def _make_pods(self, jobset, attempt):
        about = jobset["metadata"]
        taken = {p.node for its in self.tracked.values() for p in its.pods if p.code is None}
        for job in jobset["spec"]["replicatedJobs"]:
            template = job["template"]["spec"]["template"]
            wanted = (template["spec"].get("nodeSelector") or {}).items()
            for index in range(job["replicas"]):
                for host in range(job["template"]["spec"]["parallelism"]):
                    free = (
                        n
                        for n, has in self.nodes.items()
                        if wanted <= has.items() and n not in taken
                    )
                    taken.add(node := next(free, None))
                    marks = {
                        f"{SIGS}/jobset-name": about["name"],
                        f"{SIGS}/jobset-uid": about["uid"],
                        f"{SIGS}/replicatedjob-name": job["name"],
                        f"{SIGS}/job-index": str(index),
                        f"{SIGS}/restart-attempt": str(attempt),
                        "batch.kubernetes.io/job-completion-index": str(host),
                    }
                    name = (
                        f"{about['name']}-{job['name']}-{index}-{host}-{secrets.token_hex(3)[:5]}"
                    )
                    yield self._make_pod(about["namespace"], name, marks, template, node)

    def _make_pod(self, namespace, name, marks, template, node):
        pods, spec = f"/api/v1/namespaces/{namespace}/pods", template["spec"] | {"nodeName": node}
        labels = template.get("metadata", {}).get("labels", {}) | marks
        self._call(
            "POST",
            pods,
            {"metadata": {"name": name, "labels": labels, "annotations": marks}, "spec": spec},
        )
        names = [container["name"] for container in spec["containers"]]
        pod = Pod(name, f"{pods}/{name}", names, node, stamp())
        if node is None:
            message = f"0/{len(self.nodes)} nodes are available: Insufficient google.com/tpu."
            unplaced = condition("PodScheduled", "Unschedulable", message, "False")
            self._call("PATCH", f"{pod.path}/status", {"status": {"conditions": [unplaced]}})
        elif "missing" in (image := spec["containers"][0]["image"]):
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
            self.report(pod, "Pending", {"waiting": waiting})
        else:
            for container in names:
                self._kubelet.begin(name, container)
            self.report(pod, "Running", {"running": {"startedAt": pod.started}})
        return pod

    def report(self, pod, phase, state, more=(), **of_the_pod):
        """Write a pod's status, as its kubelet would."""
        each = {"state": dict.fromkeys(("waiting", "running", "terminated")) | state}
        each |= {
            "image": "i",
            "imageID": "",
            "ready": "running" in state,
            "restartCount": 0,
            **dict(more),
        }
        containers = [{"name": name, **each} for name in pod.containers]
        address = f"10.0.0.{list(self.nodes).index(pod.node) + 2}"
        status = {
            "phase": phase,
            "startTime": pod.started,
            "podIP": address,
            "podIPs": [{"ip": address}],
        }
        status |= {"containerStatuses": containers, **of_the_pod}
        self._call("PATCH", f"{pod.path}/status", {"status": status})


def _matches(rule, pod):
    if codes := rule.get("onExitCodes"):
        return (pod.code in codes["values"]) == (codes["operator"] == "In")
    return pod.disrupted and any(c["type"] == "DisruptionTarget" for c in rule["onPodConditions"])

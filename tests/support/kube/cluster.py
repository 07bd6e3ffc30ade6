"""A cluster as a test sees it: what its administrator, its users' tools and its trainers do."""

import base64
import contextlib
import re
import threading
from pathlib import Path

import yaml

from tests.support.kube import shapes
from tests.support.kube.controllers import Controllers, condition, stamp
from tests.support.kube.kubelet import Kubelet
from tests.support.kube.relay import Relay
from tests.support.kube.server import JOBSETS, KUEUE

NAME, LOCATION = "lab", "us-west4-a"
NAMESPACES = ("default", "vision")
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_MANUAL = Path(__file__).parents[3] / "docs" / "gke.md"
_PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$0.calls"
read -r answer && exit 1  # there must be nobody to ask
printf '{"status": {"token": "%s", "expirationTimestamp": "%s"}}' $(cat "$0.token")
"""


def furnish(server):
    """Ada has the manual's role everywhere, and Grace has it in one namespace."""
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", _MANUAL.read_text(), re.S)[1])
    server.call("POST", f"{_RBAC}/clusterroles", role)
    server.call("POST", "/api/v1/namespaces", {"metadata": {"name": "vision"}})
    for user, path in ("ada", "clusterrolebindings"), ("grace", "namespaces/vision/rolebindings"):
        binding = {
            "metadata": {"name": user},
            "subjects": [{"kind": "User", "name": user}],
            "roleRef": {"kind": "ClusterRole", "name": role["metadata"]["name"]},
        }
        server.call("POST", f"{_RBAC}/{path}", binding)
    medium = {"metadata": {"name": "medium"}, "value": 500}
    server.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", medium)
    queue = {"apiVersion": KUEUE.removeprefix("/apis/"), "kind": "LocalQueue"}
    queue["metadata"] = {"name": "multislice-queue"}
    server.call("POST", f"{KUEUE}/namespaces/default/localqueues", queue)


class Kube:
    """Each method returns once the controllers have done all that follows from it."""

    def __init__(self, server, folder, project):
        self.server, self.call, self.project = server, server.call, project
        self.kubelet, self.relay = Kubelet(server.certificate, server.key), Relay(server.port)
        self.controllers = Controllers(server, self.kubelet)
        self.config, self.plugin = folder / "kubeconfig", folder / "gke-gcloud-auth-plugin"
        self.plugin.write_text(_PLUGIN)
        self.plugin.chmod(0o755)
        self.log_in("ada")
        self._turn, self._closing, self._error = threading.RLock(), threading.Event(), None
        self._paused = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join()
        self.relay.close()
        self.kubelet.close()
        for namespace in NAMESPACES:
            for jobset in self.call("DELETE", f"{JOBSETS}/namespaces/{namespace}/jobsets")["items"]:
                path = f"{JOBSETS}/namespaces/{namespace}/jobsets/{jobset['metadata']['name']}"
                self.call("PATCH", path, {"metadata": {"finalizers": None}}, allow=[404])
            self.call("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")
            for kind in ("configmaps", "events"):
                self.call("DELETE", f"/api/v1/namespaces/{namespace}/{kind}")
        self.call("DELETE", "/api/v1/nodes")
        if self._error:
            raise self._error

    def log_in(self, user, namespace=None, expires="2099-01-01T00:00:00Z", others=()):
        """Write the kubeconfig as gcloud does. `others` are more clusters, each with its port."""
        Path(f"{self.plugin}.token").write_text(f"token-of-{user} {expires}")
        authority = base64.b64encode(self.server.certificate.read_bytes()).decode()
        plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": str(self.plugin)}
        config = {"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}
        for cluster, port in [(NAME, self.relay.port), *others]:
            name = f"gke_{self.project}_{LOCATION}_{cluster}"
            server = {
                "server": f"https://127.0.0.1:{port}",
                "certificate-authority-data": authority,
            }
            context = {"cluster": name, "user": name} | (
                {"namespace": namespace} if namespace else {}
            )
            config["clusters"].append({"name": name, "cluster": server})
            config["users"].append(
                {"name": name, "user": {"exec": plugin | {"provideClusterInfo": True}}}
            )
            config["contexts"].append({"name": name, "context": context})
        self.config.write_text(yaml.safe_dump(config))

    def add_pool(self, kind, topology, hosts, each=4, spot=False, machine=None, marks=()):
        """Without a topology, it has GPUs."""
        pool, google = f"pool-{len(self.controllers.nodes)}", "cloud.google.com"
        labels = {shapes.TPU_KIND: kind, shapes.TOPOLOGY: topology}
        if topology is None:
            labels = {
                f"{google}/gke-accelerator": kind,
                "node.kubernetes.io/instance-type": machine,
            }
        labels |= {f"{google}/gke-nodepool": pool} | (
            {f"{google}/gke-spot": "true"} if spot else {}
        )
        labels |= dict(marks)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
            "capacity": {"google.com/tpu" if topology else "nvidia.com/gpu": str(each)},
        }
        with self._turn:
            for host in range(hosts):
                about = {"name": f"gke-{pool}-{host}", "labels": labels}
                self.call("POST", "/api/v1/nodes", {"metadata": about, "status": status})
                self.controllers.nodes[about["name"]] = labels

    def submit(self, jobset, namespace="default", queued=False):
        with self._settling():
            name, held = jobset["metadata"]["name"], self.controllers.held
            held.add(name) if queued else held.discard(name)
            jobset["spec"]["suspend"] = True  # as Kueue's webhook has it
            self.call("POST", f"{JOBSETS}/namespaces/{namespace}/jobsets", jobset)

    def appear(self, name):
        """A v5litepod-16 workload, waiting in its queue, for which there are nodes."""
        self.add_pool("tpu-v5-lite-podslice", "4x4", 4, spot=True)
        self.submit(shapes.xpk(name), queued=True)

    def admit(self, name):
        with self._settling():
            self.controllers.held.discard(name)

    def evict(self, name):
        with self._settling():
            self.controllers.held.add(name)

    def remove(self, name, namespace="default"):
        with self._settling():
            self.call("DELETE", f"{JOBSETS}/namespaces/{namespace}/jobsets/{name}")

    def replace(self, name):
        """With a namesake, which is ready."""
        self.remove(name)
        self.submit(shapes.xpk(name))

    def jobset(self, name, namespace="default"):
        return self.call("GET", f"{JOBSETS}/namespaces/{namespace}/jobsets/{name}", allow=[404])

    def pods(self, name, namespace="default"):
        with self._settling():
            uid = self.jobset(name, namespace)["metadata"]["uid"]
        return self.controllers.tracked[uid].pods

    def print(self, pod, *lines, container=0, at=None):
        self.kubelet.write(pod.name, pod.containers[container], lines, at)

    def exit(self, pod, code, reason=None, preempted=False):
        with self._settling():
            ending = self._ending(pod, code, reason)
            taken = {}
            if preempted:
                message = "Pod was terminated in response to imminent node shutdown."
                mark = condition("DisruptionTarget", "TerminationByKubelet", message)
                taken = {"reason": "Terminated", "message": message, "conditions": [mark]}
            self.controllers.report(pod, "Failed" if code else "Succeeded", ending, **taken)
            pod.code, pod.disrupted = code, preempted

    def crash_in_place(self, pod, code, times):
        """As a container does under `restartPolicy: OnFailure`, before its next start."""
        backing_off = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 40s"}}
        more = {"lastState": self._ending(pod, code, None), "restartCount": times - 1}
        self.controllers.report(pod, "Running", backing_off, more)

    @contextlib.contextmanager
    def paused(self):
        """The controllers do nothing until this ends."""
        with self._turn:
            self._paused = True
        try:
            yield
        finally:
            with self._settling():
                self._paused = False

    def _ending(self, pod, code, reason):
        for container in pod.containers:
            self.kubelet.end(pod.name, container)
        times = {"startedAt": pod.started, "finishedAt": stamp()}
        reason = reason or ("Error" if code else "Completed")
        return {"terminated": {"exitCode": code, "reason": reason, **times}}

    @contextlib.contextmanager
    def _settling(self):
        with self._turn:
            yield
            for _ in range(0 if self._paused else 2):  # a restart takes two rounds
                self.controllers.reconcile()

    def _run(self):
        try:
            while not self._closing.wait(0.25):
                with self._turn:
                    if not self._paused:
                        self.controllers.reconcile()
        except Exception as error:
            self._error = error

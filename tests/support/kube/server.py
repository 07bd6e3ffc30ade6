"""Start etcd and kube-apiserver, and install the JobSet CRD."""

import json
import os
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import requests
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.waiting import until

USERS = ("admin", "ada", "grace", "nobody")  # each one's token is "token-of-" and the name
KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def whats_missing():
    if absent := [name for name in ("etcd", "kube-apiserver") if not shutil.which(name)]:
        return f"{' and '.join(absent)} not on PATH: conda-forge has etcd and kubernetes-server"
    if not os.path.isfile(os.environ.get("SAMPLE_JOBSET_CRD", "")):
        return "SAMPLE_JOBSET_CRD does not name JobSet's CustomResourceDefinition"
    return None


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Server:
    def __init__(self, folder):
        self.folder, self._processes = Path(folder), []
        self._etcd, self._peer, self.port = free_ports(3)
        self.certificate = self.folder / "apiserver.crt"
        self.key = self.folder / "apiserver.key"
        self._session, self._calling = requests.Session(), threading.Lock()
        self._session.trust_env = False
        self._session.headers["Authorization"] = "Bearer token-of-admin"

    def start(self):
        etcd, peer = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{self._peer}"
        self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        tokens, signer = self.folder / "tokens.csv", self.folder / "accounts.key"
        groups = dict.fromkeys(USERS, "people") | {"admin": "system:masters"}
        tokens.write_text("".join(f"token-of-{u},{u},{u},{group}\n" for u, group in groups.items()))
        signer.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={signer}",
            f"--service-account-signing-key-file={signer}",
            "--service-account-issuer=https://127.0.0.1",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-priority-and-fairness=false",
            "--watch-cache=false",  # so that compacting etcd expires a watch
        )
        until(lambda: self._answers("/readyz"), "kube-apiserver", timeout=120)
        text = Path(os.environ["SAMPLE_JOBSET_CRD"]).read_text()
        self.call("POST", _CRDS, yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        for kind in ("Workload", "LocalQueue"):
            self.call("POST", _CRDS, _open_crd(kind))
        for path in (f"{JOBSETS}/jobsets", f"{KUEUE}/workloads", f"{KUEUE}/localqueues"):
            until(lambda path=path: self._answers(path), path)
        until(lambda: self._answers("/apis/kueue.x-k8s.io"), "Kueue's group")

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def call(self, method, path, body=None, allow=()):
        """As the administrator. None for a status that is allowed."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with self._calling:
            answer = self._session.request(
                method,
                f"https://127.0.0.1:{self.port}{path}",
                data=None if body is None else json.dumps(body),
                headers={"Content-Type": kind},
                verify=str(self.certificate),
                timeout=60,
            )
        if answer.status_code in allow:
            return None
        assert answer.ok, f"{method} {path}: {answer.text}"
        return answer.json() if "json" in answer.headers["Content-Type"] else answer.text

    def forget_history(self):
        """Every version but the newest becomes too old to watch from."""
        newest = self.call("GET", "/api/v1/namespaces?limit=1")["metadata"]["resourceVersion"]
        url = f"http://127.0.0.1:{self._etcd}/v3/kv/compaction"
        requests.post(url, json={"revision": newest, "physical": True}).raise_for_status()

    def _spawn(self, *command):
        with (self.folder / f"{command[0]}.log").open("w") as log:
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log))

    def _answers(self, path):
        for process in self._processes:
            log = self.folder / f"{process.args[0]}.log"
            assert process.poll() is None, log.read_text()[-2000:]
        try:
            return self.call("GET", path, allow=range(400, 600)) is not None
        except OSError:  # it is not listening, or has not written its certificate
            return False


def _open_crd(kind):
    """Kueue's kinds, with no schema: tpudeck only reads them."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta2", "served": True, "storage": True, "schema": schema}],
        },
    }

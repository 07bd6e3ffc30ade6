"""Import `kube` where it is needed. A module's tests share one server, and it ends with them."""

import os
import tempfile

import pytest

from tests.support.kube import server
from tests.support.kube.cluster import Kube, furnish

_SERVER = pytest.StashKey()


def _started(module):
    if missing := server.whats_missing():
        pytest.skip(missing)
    if _SERVER not in module.stash:
        folder = tempfile.TemporaryDirectory(prefix="tpudeck-kube-")
        started = server.Server(folder.name)
        module.addfinalizer(folder.cleanup)
        module.addfinalizer(started.stop)
        started.start()
        furnish(started)
        module.stash[_SERVER] = started
    return module.stash[_SERVER]


@pytest.fixture
def kube(request, lab, tmp_path, monkeypatch):
    """An empty cluster in the emulator's project, and a kubeconfig that names it."""
    module = request.node.getparent(pytest.Module)
    cluster = Kube(_started(module), tmp_path, os.environ["CLOUDSDK_CORE_PROJECT"])
    monkeypatch.setenv("KUBECONFIG", str(cluster.config))
    monkeypatch.setattr("tpudeck.cloud.gke.client.CONNECT_SECONDS", 30)  # for a loaded machine
    monkeypatch.setattr("tpudeck.workloads.tracking._PATIENCE", 30)
    yield cluster
    cluster.close()

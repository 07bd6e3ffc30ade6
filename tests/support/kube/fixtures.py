"""Import `kube` where it is needed. Each process that runs tests starts one server for them all."""

import os
import tempfile

import pytest

from tests.support.kube import server
from tests.support.kube.cluster import Kube, furnish

_SERVER = pytest.StashKey()


def _started(config):
    if missing := server.whats_missing():
        pytest.skip(missing)
    if _SERVER not in config.stash:
        folder = tempfile.TemporaryDirectory(prefix="tpudeck-kube-")
        started = server.Server(folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(started.stop)
        started.start()
        furnish(started)
        config.stash[_SERVER] = started
    return config.stash[_SERVER]


@pytest.fixture
def kube(request, lab, tmp_path, monkeypatch):
    """An empty cluster in the emulator's project, and a kubeconfig that names it."""
    cluster = Kube(_started(request.config), tmp_path, os.environ["CLOUDSDK_CORE_PROJECT"])
    monkeypatch.setenv("KUBECONFIG", str(cluster.config))
    monkeypatch.setattr("tpudeck.cloud.gke.client.CONNECT_SECONDS", 30)  # for a loaded machine
    monkeypatch.setattr("tpudeck.workloads.looking._PATIENCE", 30)
    yield cluster
    cluster.close()

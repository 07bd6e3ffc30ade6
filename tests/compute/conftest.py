import asyncio

import pytest

from tests.emulator.user import User
from tests.faults.conftest import Box
from tpudeck.concurrency import cancel
from tpudeck.recovery.keeper_process import KeeperProcess

GPU_ZONE, TPU_ZONE = "us-central1-a", "us-central1-c"
PROJECT = "emulated-project"


@pytest.fixture
def box(lab, fleet):
    return Box(lab, fleet)


@pytest.fixture
def compute(lab):
    """Compute Engine, as someone without tpudeck uses it."""
    return User(lab.emulator).discover("compute")


@pytest.fixture
async def keeper(fleet):
    """In this process, which has loaded Google's client already."""
    serving = asyncio.create_task(fleet.keeper.serve())
    while not KeeperProcess(fleet.settings).pid():
        await asyncio.sleep(0.02)
    yield
    await cancel(serving)


def plain_vm(name):
    image = {"sourceImage": "projects/debian-cloud/global/images/family/debian-12"}
    return {
        "name": name,
        "machineType": f"zones/{GPU_ZONE}/machineTypes/e2-small",
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": image}],
        "networkInterfaces": [{"network": "global/networks/default", "accessConfigs": [{}]}],
    }

"""What a project's reservations and GPU quotas let it have."""

import pytest

from tests.compute.conftest import GPU_ZONE, TPU_ZONE
from tpudeck import QuotaExceeded, SliceSpec
from tpudeck.cloud.compute.requirements import QUOTA

BOUND = "RESERVATION_BOUND"


async def model_of(fleet, reservation, accelerator, zone):
    spec = SliceSpec(reservation, accelerator, (zone,), "reserved", reservation=reservation)
    assert (await fleet.up(spec)).slice.pricing == "reserved"
    made = await fleet.describe(reservation)
    return (made.get("instance") or made["instances"][0])["scheduling"]["provisioningModel"]


async def test_the_reservation_decides_the_provisioning_model(lab, fleet):
    for kind in ("dense", "ordinary", "calendar"):
        lab.emulator.add_reservation(kind, GPU_ZONE, kind)
    assert await model_of(fleet, "dense", "h100:8", GPU_ZONE) == BOUND
    assert await model_of(fleet, "ordinary", "h100:8", GPU_ZONE) == "STANDARD"
    assert [call["status"] for call in lab.requests("POST", "instances")] == [200, 200]
    assert await model_of(fleet, "calendar", "h100:8", GPU_ZONE) == BOUND

    lab.emulator.deny("compute.reservations.get")
    lab.emulator.add_reservation("unread", TPU_ZONE, "ordinary")
    assert await model_of(fleet, "unread", "tpu7x-16", TPU_ZONE) == "STANDARD"


async def test_preflight_knows_the_projects_limit_on_gpus_in_all_regions(lab, fleet):
    async def quota(gpu):
        return {c.name: c for c in await fleet.project.preflight(None, gpu, GPU_ZONE)}[QUOTA]

    lab.emulator.set_gpu_quota("NVIDIA_L4_GPUS", 1)
    lab.emulator.set_gpu_quota("PREEMPTIBLE_NVIDIA_L4_GPUS", 0)
    lab.emulator.set_gpu_quota("GPUS_ALL_REGIONS", 0)
    with pytest.raises(QuotaExceeded, match="GPUS_ALL_REGIONS"):
        await fleet.up(SliceSpec("box", "l4", (GPU_ZONE,)))
    for gpu in ("l4", "h100:8"):
        check = await quota(gpu)
        assert check.ok is False and "GPUS_ALL_REGIONS" in check.fix
    assert "GPUS_ALL_REGIONS and NVIDIA_L4_GPUS" in (await quota("l4:2")).fix

    lab.emulator.set_gpu_quota("GPUS_ALL_REGIONS", 1)
    assert (await quota("l4")).ok
    await fleet.up(SliceSpec("box", "l4", (GPU_ZONE,)))
    assert (await quota("t4")).ok is False

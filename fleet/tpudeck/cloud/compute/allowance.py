"""What a project must have to make a slice in Compute Engine: roles, and room in its quota."""

from tpudeck.cloud.apis import Apis
from tpudeck.cloud.provider import Needs
from tpudeck.cloud.quotas import ask_for_more, of_region
from tpudeck.model.checks import Check
from tpudeck.model.gpus import GpuVm
from tpudeck.model.hardware import Hardware

QUOTA = "accelerator quota"
# Later GPUs, and TPUs, are counted by family in Cloud Quotas, which a region does not tell.
_GPU_METRICS = {"t4": "T4", "l4": "L4", "a100": "A100", "a100-80gb": "A100_80GB"}
_FOR_VMS = {
    "instances": "list get create delete start setMetadata setLabels setServiceAccount",
    "disks": "create",
    "machineTypes": "get",
    "zoneOperations": "get list",  # without the list, a preempted VM looks stopped
    "instanceGroupManagers": "list get",
    "instanceTemplates": "get",
}
_FOR_GROUPS = {
    "instanceGroupManagers": "create delete",
    "instanceTemplates": "list create delete useReadOnly",
    "resourcePolicies": "get create delete use",
    "globalOperations": "get",
    "regionOperations": "get",
}


def needs(hosts: int) -> Needs:
    roles = {
        f"compute.{kind}.{verb}": "compute.instanceAdmin.v1"
        for table in (_FOR_VMS, _FOR_GROUPS if hosts > 1 else {})
        for kind, verbs in table.items()
        for verb in verbs.split()
    }
    return Needs(("compute",), roles, QUOTA, "--queued" if hosts > 1 else "--flex-start")


async def check(apis: Apis, project: str, region: str, wanted: Hardware) -> Check:
    quotas, metric = (
        await of_region(apis, project, region),
        f"NVIDIA_{_GPU_METRICS.get(wanted.chip)}_GPUS",
    )
    if not isinstance(wanted, GpuVm) or metric not in quotas:
        detail = (
            f"{region} does not tell its limit on {wanted.chip}, which is apart from the TPU API's."
        )
        return Check(QUOTA, None, detail, f"Look it up at {ask_for_more(project)}")
    # With no quota of their own, spot VMs use the ordinary one.
    spot = quotas.get(f"PREEMPTIBLE_{metric}", {})
    kinds = {"spot": spot if spot.get("limit") else quotas[metric], "on-demand": quotas[metric]}
    counts = {p: (int(q.get("usage", 0)), int(q.get("limit", 0))) for p, q in kinds.items()}
    told = ", and ".join(f"{used} of {limit} {p}" for p, (used, limit) in counts.items())
    needed = wanted.machine.gpus
    fits = [p for p, (used, limit) in counts.items() if limit < 0 or used + needed <= limit]
    detail = f"{wanted.name} has {needed} of the {wanted.chip}. {region} has in use {told}."
    if "spot" in fits:
        return Check(QUOTA, True, detail)
    fix = f"{'Add --on-demand to `tpudeck up`, or ask' if fits else 'Ask'} for more {metric} at"
    return Check(QUOTA, None if fits else False, detail, f"{fix} {ask_for_more(project)}")

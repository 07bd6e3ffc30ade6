"""What a project must have to make a slice in Compute Engine: roles, and room in its quota."""

from tpudeck.cloud.provider import Needs
from tpudeck.cloud.quotas import ask_for_more, of_region
from tpudeck.cloud.session import Apis
from tpudeck.model.checks import Check
from tpudeck.model.gpus import GpuVm
from tpudeck.model.hardware import Hardware

QUOTA = "accelerator quota"
# Later GPUs, and TPUs, are counted by family in Cloud Quotas, which a region does not tell.
_GPU_METRICS = {"t4": "T4", "l4": "L4", "a100": "A100", "a100-80gb": "A100_80GB"}
_ALL_REGIONS = "GPUS_ALL_REGIONS"
_FOR_VMS = {
    "instances": "list get create delete start setMetadata setLabels setServiceAccount",
    "disks": "create",
    "machineTypes": "get",
    "zoneOperations": "get list",  # the list tells a preemption from a stop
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
    regional = await _in_region(apis, project, region, wanted)
    if not isinstance(wanted, GpuVm):
        return regional
    found = await apis.get(f"read the quotas of {project}", "compute", f"projects/{project}") or {}
    quota = next((q for q in found.get("quotas", ()) if q["metric"] == _ALL_REGIONS), {"limit": -1})
    used, limit = int(quota.get("usage", 0)), int(quota.get("limit", 0))
    if limit < 0 or used + wanted.machine.gpus <= limit:
        return regional
    detail = f"{regional.detail} The project has in use {used} of {limit} GPUs in all regions."
    also = f" and {_metric(wanted)}" if regional.ok is False else ""
    return Check(
        QUOTA, False, detail, f"Ask for more {_ALL_REGIONS}{also} at {ask_for_more(project)}"
    )


def _metric(wanted: Hardware) -> str:
    return f"NVIDIA_{_GPU_METRICS.get(wanted.chip)}_GPUS"


async def _in_region(apis: Apis, project: str, region: str, wanted: Hardware) -> Check:
    quotas, metric = await of_region(apis, project, region), _metric(wanted)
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

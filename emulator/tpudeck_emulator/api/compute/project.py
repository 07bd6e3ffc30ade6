"""A project's own settings, and its regions' quotas."""

import base64
import hashlib

from tpudeck_emulator.api.compute.calls import PROJECT, REGION, place_of, read
from tpudeck_emulator.api.routing import Request
from tpudeck_emulator.cloud.accelerators import region_of
from tpudeck_emulator.cloud.compute.capacity import ALL_REGIONS, REGIONAL_METRICS
from tpudeck_emulator.cloud.compute.machine_types import ZONES
from tpudeck_emulator.cloud.status import Json

_GLOBAL_QUOTAS = (("NETWORKS", 5, 1), ("FIREWALLS", 100, 4), ("SUBNETWORKS", 175, 42))


def _quota(metric: str, limit: int, usage: int) -> Json:
    return {"metric": metric, "limit": float(limit), "usage": float(usage)}


def _gpu_quota(request: Request, metric: str, region: str | None = None) -> Json:
    capacity = request.project.compute.capacity
    return _quota(metric, capacity.gpu_limits[metric], capacity.gpus_in_use(metric, region))


def _project(request: Request) -> Json:
    identity, machine = request.project.identity, request.cloud.machine
    items = machine.project_metadata.get(identity.id, {})
    fingerprint = base64.urlsafe_b64encode(hashlib.sha256(ascii(items).encode()).digest()[:8])
    metadata: Json = {"kind": "compute#metadata", "fingerprint": fingerprint.decode()}
    if items:
        metadata["items"] = [{"key": key, "value": value} for key, value in items.items()]
    return {
        "kind": "compute#project",
        "id": str(int(identity.number) * 7_000_003),  # Compute Engine's own, not the project number
        "name": identity.id,
        "commonInstanceMetadata": metadata,
        "quotas": [*(_quota(*quota) for quota in _GLOBAL_QUOTAS), _gpu_quota(request, ALL_REGIONS)],
        "defaultServiceAccount": identity.default_account,
        "defaultNetworkTier": "PREMIUM",
        "xpnProjectStatus": "UNSPECIFIED_XPN_PROJECT_STATUS",
        "selfLink": request.project.compute.site.link("").rstrip("/"),
    }


def _region(request: Request) -> Json:
    project, region = request.project, place_of(request)
    in_use = project.quotas.addresses_in_use(region)
    return {
        "kind": "compute#region",
        "name": region,
        "status": "UP",
        "zones": [
            project.compute.site.link(f"zones/{zone}")
            for zone in ZONES
            if region_of(zone) == region
        ],
        "quotas": [
            _quota("STATIC_ADDRESSES", 8, 0),
            _quota("IN_USE_ADDRESSES", project.setup.address_limit, in_use),
            *(_gpu_quota(request, metric, region) for metric in REGIONAL_METRICS),
        ],
        "selfLink": project.compute.site.link(f"regions/{region}"),
    }


ROUTES = (read("projects.get", PROJECT, _project), read("regions.get", REGION, _region))

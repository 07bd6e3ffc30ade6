"""Find the Compute Engine VM, or the managed group, that this host may delete as its slice."""

from __future__ import annotations

from urllib.parse import quote

from tpudeck_agent.protocol.wire import Guard
from tpudeck_agent.system import api
from tpudeck_agent.system.api import ApiError

_VM = ["compute.instances.get", "compute.instances.delete"]
_GROUP = ["compute.instanceGroupManagers.get", "compute.instanceGroupManagers.delete"]


def own(guard: Guard) -> tuple[str, list[str]]:
    """The URL of the slice, and the permissions that deleting it takes.

    The metadata server tells this host its id. The slice is the VM with that id, or a group that
    lists it. A namesake has another.
    """
    project, own_id = f"{guard.compute_api}/projects/{guard.project}", api.fact("id")
    vm = api.call("GET", url := f"{project}/zones/{api.zone()}/instances/{api.fact('name')}")
    if vm.get("id") != own_id:
        raise ApiError(409, f"the VM called {vm.get('name')} is not this host")
    if vm["name"] == guard.name:
        return url, _VM
    metadata = {item["key"]: item.get("value", "") for item in vm["metadata"].get("items", ())}
    creator = metadata.get("created-by", "").split("/")[-4:]
    if creator[2:] == ["instanceGroupManagers", guard.name]:
        url, query = f"{project}/{'/'.join(creator)}", ""
        while True:
            page = api.call("POST", f"{url}/listManagedInstances{query}")
            if any(member.get("id") == own_id for member in page.get("managedInstances", ())):
                return url, [*_GROUP, *_VM]
            if not page.get("nextPageToken"):
                break
            query = f"?pageToken={quote(page['nextPageToken'])}"
    raise ApiError(409, f"no VM or group called {guard.name} has this host")


def target(guard: Guard) -> str | None:
    """None if it is going already."""
    url = own(guard)[0]
    found = api.call("GET", url)
    if "/instances/" in url:
        return url if found.get("status") == "RUNNING" else None
    return None if found.get("currentActions", {}).get("deleting") else url

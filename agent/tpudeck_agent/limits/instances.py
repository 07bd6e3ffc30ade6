"""Find the Compute Engine VM, or the managed group, that this host may delete as its slice."""

from tpudeck_agent.cloud import api
from tpudeck_agent.cloud.api import ApiError
from tpudeck_agent.protocol.wire import SliceLimits

_VM = ["compute.instances.get", "compute.instances.delete"]
_GROUP = ["compute.instanceGroupManagers.get", "compute.instanceGroupManagers.delete"]


def own(guard: SliceLimits) -> tuple[str, list[str]]:
    """Return the URL of the slice, and the permissions that deleting it takes.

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
        url = f"{project}/{'/'.join(creator)}"
        for page in api.pages("POST", f"{url}/listManagedInstances"):
            if any(member.get("id") == own_id for member in page.get("managedInstances", ())):
                return url, [*_GROUP, *_VM]
    raise ApiError(409, f"no VM or group called {guard.name} has this host")


def target(guard: SliceLimits) -> str | None:
    """Return the URL to send DELETE to, or None if the slice is going already."""
    url = own(guard)[0]
    found = api.call("GET", url)
    if "/instances/" in url:
        return url if found.get("status") == "RUNNING" else None
    return None if found.get("currentActions", {}).get("deleting") else url

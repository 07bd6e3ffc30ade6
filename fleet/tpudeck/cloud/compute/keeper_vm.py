"""A keeper's VM: the one VM without accelerators that tpudeck touches."""

from tpudeck.cloud.compute import bodies, paths
from tpudeck.cloud.compute.calls import Calls, deadline
from tpudeck.cloud.polling import poll
from tpudeck.cloud.session import Json, Session
from tpudeck.errors import CloudUnavailable
from tpudeck.model.slices import SliceRef

MACHINE = "e2-small"
_IMAGE = "projects/debian-cloud/global/images/family/debian-12"  # for its Python 3.11


class KeeperVms:
    def __init__(self, project: str, session: Session) -> None:
        self._project, self._calls = project, Calls(session)

    async def named(self, name: str) -> list[Json]:
        """Find the VMs of that name, in every zone."""
        vms, silent = await self._calls.everywhere(
            self._project, "instances", filter=f"name = {name}"
        )
        found = [vm for vm in vms if vm["name"] == name]
        if silent and not found:
            raise CloudUnavailable(
                f"{name} may be in {min(silent)}, which did not answer. Try again."
            )
        return found

    async def create(
        self, zone: str, name: str, account: str | None, labels: Json, metadata: Json
    ) -> None:
        boot = {"sourceImage": _IMAGE, "diskName": paths.new_disk_name(name)}
        disk = {"boot": True, "autoDelete": True, "initializeParams": boot}
        # The external address is how it reaches the package index.
        interface = {"network": "global/networks/default", "accessConfigs": [bodies.NAT]}
        body = {
            "name": name,
            "machineType": f"zones/{zone}/machineTypes/{MACHINE}",
            "labels": labels,
            "disks": [disk],
            "networkInterfaces": [interface],
            "serviceAccounts": [{"email": account or "default", "scopes": bodies.SCOPES}],
            "metadata": bodies.items(metadata),
        }
        await self._change("insert", zone, name, body=body)

    async def delete(self, zone: str, name: str) -> None:
        await self._change("delete", zone, name)

    async def _change(self, verb: str, zone: str, name: str, **fields: Json) -> None:
        path = paths.instance(SliceRef(self._project, zone, name))
        await self._calls.load()  # before the deadline is set, as it can take longer
        if operation := await self._calls.send(verb, path, deadline(), **fields):
            await poll(lambda: self._calls.finished(operation))

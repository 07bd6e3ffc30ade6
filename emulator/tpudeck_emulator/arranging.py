"""What the methods of `Arrangements` do, inside the emulator."""

import math
import time

from tpudeck_emulator.api.compute.routes import ROUTES
from tpudeck_emulator.cloud import limits
from tpudeck_emulator.cloud.accelerators import REGIONS
from tpudeck_emulator.cloud.compute.sabotage import REASONS, Sabotage
from tpudeck_emulator.cloud.setup import AMPLE, APIS, TPU_METRICS, Setup
from tpudeck_emulator.compute_arranging import ComputeArranging
from tpudeck_emulator.controls import require_range
from tpudeck_emulator.errors import EmulatorError, unknown

_IAP_PERMISSION = "iap.tunnelInstances.accessViaIAP"


class Arranging(ComputeArranging):
    async def set_project_metadata(self, items: dict[str, str], project: str | None) -> None:
        if not all(isinstance(text, str) for pair in items.items() for text in pair):
            raise EmulatorError("Metadata holds only text. Write a flag as 'TRUE' or 'FALSE'.")
        for complaint in limits.complaints({}, (), items):
            raise EmulatorError(complaint)
        chosen = self._projects(project)[0]
        chosen.machine.project_metadata[chosen.identity.id] = items
        for _, host in chosen.hosts():
            host.metadata_changed()

    async def set_api(self, api: str, enabled: bool, project: str | None) -> None:
        if api not in APIS:
            raise unknown("API", api, APIS)
        _include(self._setup(project).disabled_apis, api, not enabled)

    async def deny(self, permissions: tuple[str, ...], project: str | None) -> None:
        for permission in permissions:
            if not isinstance(permission, str) or permission.count(".") != 2:
                raise EmulatorError(f"{permission} is not a permission, such as tpu.nodes.create.")
        self._setup(project).denied = frozenset(permissions)

    async def set_address_quota(self, limit: int, project: str | None) -> None:
        require_range("addresses", limit, 0, AMPLE)
        self._setup(project).address_limit = limit

    async def set_tpu_quota(
        self, generation: str, limit: int, spot: bool, regional: bool, project: str | None
    ) -> None:
        if generation not in TPU_METRICS:
            raise unknown("generation", generation, TPU_METRICS)
        require_range("TPUs", limit, 0, AMPLE)
        self._setup(project).tpu_limits[generation, spot, regional] = limit

    async def set_network(self, region: str, nat: bool, private: bool, project: str | None) -> None:
        if region not in REGIONS:
            raise unknown("region", region, REGIONS)
        _include(self._setup(project).nat_regions, region, nat)
        _include(self._setup(project).private_access_regions, region, private)

    async def fail_compute(
        self,
        method: str,
        times: int | None,
        seconds: float | None,
        status: int,
        in_operation: bool,
        project: str | None,
    ) -> None:
        if not (route := next((each for each in ROUTES if each.name == method), None)):
            raise unknown("Compute Engine method", method, (each.name for each in ROUTES))
        if status not in REASONS:
            raise EmulatorError(f"A call cannot fail with {status}. Choose from {list(REASONS)}.")
        if in_operation and "requestId" not in route.parameters:
            raise EmulatorError(f"{method} starts no operation. Leave in_operation out.")
        calls = (1 if seconds is None else math.inf) if times is None else times
        ends = math.inf if seconds is None else time.monotonic() + seconds
        engine = self._projects(project)[0].compute
        engine.sabotage[method] = Sabotage(calls, ends, status, in_operation)

    async def compute_resources(self, project: str | None) -> list[str]:
        return sorted(each.path for each in self._projects(project)[0].compute.everything())

    async def tunnel_address(
        self, instance: str, zone: str | None, project: str | None
    ) -> tuple[str, int]:
        """Refusals begin in IAP's words, which the stand-in for gcloud passes on."""
        for each in self._projects(project):
            for its_zone, host in each.hosts():
                if host.name != instance or zone not in (None, its_zone):
                    continue
                if _IAP_PERMISSION in each.setup.denied:
                    raise _iap("4033: 'not authorized'", f"The user lacks {_IAP_PERMISSION}")
                if not host.is_on:
                    raise _iap("4003: 'failed to connect to backend'", f"{instance} is off")
                return host.ssh.inner_address()
        raise _iap("4047: 'Failed to lookup instance'", f"No host there is named {instance}")

    def _setup(self, project: str | None) -> Setup:
        return self._projects(project)[0].setup


def _include(names: set[str], name: str, is_included: bool) -> None:
    (names.add if is_included else names.discard)(name)


def _iap(code: str, detail: str) -> EmulatorError:
    return EmulatorError(f"Error while connecting [{code}]. ({detail})")

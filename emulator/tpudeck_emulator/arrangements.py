"""The part of a handle that sets a project up as its administrator would have.

Where a method takes `project`, leaving it out means the first.
"""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from tpudeck_emulator.link import Link


class Arrangements(Link):
    def set_project_metadata(self, items: Mapping[str, str], *, project: str | None = None) -> None:
        """Replace the project's common instance metadata, such as `ssh-keys`."""
        self._ask("set_project_metadata", items=dict(items), project=project)

    def set_api(self, api: str, *, enabled: bool, project: str | None = None) -> None:
        """Turn an API, such as `tpu.googleapis.com`, off or on again."""
        self._ask("set_api", api=api, enabled=enabled, project=project)

    def deny(self, *permissions: str, project: str | None = None) -> None:
        """Make these the only permissions that the user lacks. Name none to give all back."""
        self._ask("deny", permissions=permissions, project=project)

    def set_address_quota(self, limit: int, *, project: str | None = None) -> None:
        """Limit IN_USE_ADDRESSES in each region."""
        self._ask("set_address_quota", limit=limit, project=project)

    def set_tpu_quota(
        self,
        generation: str,
        limit: int,
        *,
        spot: bool = False,
        regional: bool = False,
        project: str | None = None,
    ) -> None:
        """Limit a generation, such as `v6e`, in each zone or region, in its types' own unit."""
        self._ask(
            "set_tpu_quota",
            generation=generation,
            limit=limit,
            spot=spot,
            regional=regional,
            project=project,
        )

    def set_network(
        self,
        region: str,
        *,
        nat: bool = False,
        private_google_access: bool = False,
        project: str | None = None,
    ) -> None:
        """Say which ways out a region of the default network has."""
        self._ask(
            "set_network", region=region, nat=nat, private=private_google_access, project=project
        )

    def fail_compute(
        self,
        method: str,
        *,
        times: int | None = None,
        seconds: float | None = None,
        status: int = 400,
        in_operation: bool = False,
        project: str | None = None,
    ) -> None:
        """Make a Compute Engine method, such as `instances.start`, fail and change nothing.

        It fails once, or so many `times`, or for so many `seconds`. Zero of either clears it.
        """
        self._ask(
            "fail_compute",
            method=method,
            times=times,
            seconds=seconds,
            status=status,
            in_operation=in_operation,
            project=project,
        )

    def set_gpu_quota(self, metric: str, limit: int, *, project: str | None = None) -> None:
        """Limit GPUS_ALL_REGIONS, or a metric of each region, such as NVIDIA_L4_GPUS."""
        self._ask("set_gpu_quota", metric=metric, limit=limit, project=project)

    def add_reservation(
        self, name: str, zone: str, kind: str = "ordinary", *, project: str | None = None
    ) -> None:
        """Declare one in Compute Engine: `ordinary`, `dense` or `calendar`."""
        self._ask("add_reservation", name=name, zone=zone, kind=kind, project=project)

    def expire_operations(self, *, project: str | None = None) -> None:
        """Forget Compute Engine's finished operations, as happens after an hour."""
        self._ask("expire_operations", project=project)

    def compute_resources(self, *, project: str | None = None) -> list[str]:
        """Every instance, disk, group, template and policy, such as `zones/Z/disks/NAME`."""
        paths: list[str] = self._ask("compute_resources", project=project)
        return paths

    def tunnel_address(
        self, instance: str, *, zone: str | None = None, project: str | None = None
    ) -> tuple[str, int]:
        """Where the SSH server of the host with this instance name answers, firewalled or not."""
        address, port = self._ask("tunnel_address", instance=instance, zone=zone, project=project)
        return address, port

    def install_gcloud(self, folder: Path) -> Path:
        """Write a `gcloud` that only tunnels into `folder`. Returns the file of its calls."""
        folder.mkdir(parents=True, exist_ok=True)
        script, calls = folder / "gcloud", folder.absolute() / "gcloud-calls.jsonl"
        command = [sys.executable, "-Pm", "tpudeck_emulator.iap", str(self.directory), str(calls)]
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        calls.touch()
        return calls

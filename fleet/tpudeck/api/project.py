"""The project around the slices: `Fleet.project`."""

from tpudeck.api import catalogue, preflight
from tpudeck.api.catalogue import Availability
from tpudeck.cloud.buckets import Buckets
from tpudeck.model.checks import Check
from tpudeck.services import Services


class Project:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.secrets = services.secrets
        self.buckets = Buckets(services.settings, services.providers.session)

    async def preflight(
        self,
        name: str | None = None,
        accelerator: str | None = None,
        zone: str | None = None,
        bucket: str | None = None,
    ) -> list[Check]:
        """Check what the slice needs if it exists, and otherwise what creating one does."""
        return await preflight.check(self._services, name, accelerator, zone, bucket)

    async def runtimes(self, zone: str | None = None) -> list[str]:
        return await catalogue.runtimes(self._services, zone)

    async def availability(self, accelerator: str, zone: str | None = None) -> Availability:
        return await catalogue.availability(self._services, accelerator, zone)

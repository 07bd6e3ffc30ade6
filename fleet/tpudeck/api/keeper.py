"""Serve as the keeper, or deploy one."""

from tpudeck.api.base import Base
from tpudeck.errors import InvalidInput
from tpudeck.keeper import deploy, service
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.progress import Say, quiet
from tpudeck.recovery import heartbeat
from tpudeck.recovery.keeper_process import KeeperProcess


class Keeping(Base):
    async def keep(self) -> None:
        """Serve as the keeper, in this process, until cancelled."""
        self._services.settings.require_writable()
        await service.serve(self._services)

    async def deploy_keeper(
        self, bucket: str | None = None, service_account: str | None = None, say: Say = quiet
    ) -> None:
        """Start a keeper for the bucket on a VM, replacing any, and wait for its heartbeat."""
        self._services.settings.require_writable()
        await deploy.deploy(self._services, self.bucket(bucket), self.zone, service_account, say)

    async def remove_keeper(self, bucket: str | None = None, say: Say = quiet) -> bool:
        """Delete the bucket's keeper VM. Returns whether there was one."""
        self._services.settings.require_writable()
        return await deploy.remove(self._services, self.bucket(bucket), say)

    async def deployed_keepers(self) -> list[str]:
        """The user's buckets in which a deployed keeper's heartbeat is fresh."""
        own = sorted(self._services.runs.own_buckets())
        return [url for url in own if await heartbeat.deployed_reads(self._services, url)]

    async def outdated_keepers(self) -> list[str]:
        """A sentence, with the next step, on each keeper that cannot serve a new run."""
        own = sorted(self._services.runs.own_buckets())
        found = [await heartbeat.outdated_deployment(self._services, url) for url in own]
        if KeeperProcess(self.settings).is_outdated():
            found.append(
                "The keeper here is of an older tpudeck. `tpudeck keeper start` replaces it, and so"
                " does the next launch."
            )
        return [sentence for sentence in found if sentence]

    def bucket(self, named: str | None = None) -> str:
        """The one named, or in the settings, or else the only one that has been used from here."""
        if named or self.settings.bucket:
            return parse_bucket(named or self.settings.bucket or "").url
        if len(own := self._services.runs.own_buckets()) != 1:
            raise InvalidInput("A deployed keeper serves one bucket. Name it: --bucket gs://BUCKET")
        return own.pop()

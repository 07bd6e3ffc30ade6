"""The way from a workload to its cluster, whose client is loaded only when there is one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from typing import TYPE_CHECKING

from tpudeck.cloud.gke.provider import Gke
from tpudeck.model.slices import Slice
from tpudeck.model.workloads import Life, Line, Pod
from tpudeck.services import Services
from tpudeck.workloads.memory import workload_of
from tpudeck_agent.runner.masking import Masker

if TYPE_CHECKING:
    from tpudeck.cloud.gke.cluster import Cluster


def provider(services: Services) -> Gke:
    return next(each for each in services.providers if isinstance(each, Gke))


async def cluster_of(services: Services, slice: Slice) -> "Cluster":
    return await provider(services).cluster_of(slice.ref)


class PodLogs:
    def __init__(self, services: Services, slice: Slice) -> None:
        self._services, self._slice = services, slice
        self._cluster: Cluster | None = None
        self._hidden: list[str] | None = None

    async def read(
        self, pod: Pod, life: Life, since: int = 0, last: int | None = None, follow: bool = False
    ) -> AsyncGenerator[list[Line]]:
        self._cluster = cluster = self._cluster or await cluster_of(self._services, self._slice)
        from tpudeck.cloud.gke import credentials, logs

        namespace, secret = workload_of(self._slice).namespace, workload_of(self._slice).secret
        if secret and self._hidden is None:
            self._hidden = await credentials.values_in(cluster.client, namespace, secret)
        masker = Masker(self._hidden) if self._hidden else None
        asked = logs.read(cluster.client, namespace, pod, life, since, last, follow)
        async with cluster.readers if not follow else nullcontext(), aclosing(asked) as batches:
            async for lines in batches:
                yield [(at, masker.line(text)) for at, text in lines] if masker else lines

    async def tail(self, pod: Pod, life: Life, last: int) -> list[Line]:
        return [line async for lines in self.read(pod, life, last=last) for line in lines]

"""The provider of GKE's workloads. Until a cluster is asked, it loads no client."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpudeck.cloud.gke import kubeconfig
from tpudeck.cloud.gke.kubeconfig import Context
from tpudeck.cloud.provider import Listing
from tpudeck.concurrency import LOADING, cancel, in_thread
from tpudeck.errors import AuthError, CloudError, InvalidInput, NotFound, did_you_mean
from tpudeck.model.slices import Slice, SliceRef, region_of

if TYPE_CHECKING:
    from tpudeck.cloud.gke.cluster import Cluster

_WAIT = 1.0  # seconds before a cockpit shows the clusters that have answered
_RETRY = 10.0  # likewise, before it tries a failed one again


class Gke:
    name, title = "gke", "GKE"

    def __init__(self) -> None:
        self._files: dict[Path, bytes] = {}
        self._contexts: list[Context] = []
        self._clusters: dict[Context, Cluster] = {}
        self._listeners: list[Callable[[], None]] = []
        self._asking: dict[Context, asyncio.Task[list[Slice]]] = {}
        self._failed: dict[Context, tuple[float, CloudError]] = {}

    async def close(self) -> None:
        await cancel(*self._asking.values())
        for cluster in self._clusters.values():
            await cluster.close()

    @asynccontextmanager
    async def watched(self, changed: Callable[[], None]) -> AsyncIterator[None]:
        """Serve listings from watches meanwhile, without waiting for a slow cluster."""
        self._listeners.append(changed)
        try:
            yield
        finally:
            self._listeners.remove(changed)
            if not self._listeners:
                await cancel(*self._asking.values())
                self._asking, self._failed = {}, {}
                for cluster in list(self._clusters.values()):
                    await cluster.stop_watching()

    async def list_slices(self, project: str) -> Listing:
        contexts = await self.contexts(project)
        outcomes = await asyncio.gather(*map(self._list, contexts))
        slices: list[Slice] = []
        silent, notices = set(), []
        for context, outcome in zip(contexts, outcomes, strict=True):
            if isinstance(outcome, list):
                slices += outcome
            else:
                silent.add(f"{self.name}/{context.cluster}")
                notices += [str(outcome)] if outcome else []
        return Listing(
            tuple(slices),
            silent=frozenset(silent),
            notices=tuple(notices),
            consulted=bool(contexts),
        )

    async def get(self, ref: SliceRef) -> Slice | None:
        found = await (await self.cluster_of(ref)).within(ref.source.split("/")[2], ref.name)
        return found[0] if found else None

    async def check_zone(self, project: str, zone: str) -> None:
        places = sorted({context.location for context in await self.contexts(project)})
        if zone not in places:
            raise InvalidInput(f"{project} has no cluster in {zone}.{did_you_mean(zone, places)}")

    async def delete(self, slice: Slice) -> str | None:
        from tpudeck.cloud.gke import changes

        client = (await self.cluster_of(slice.ref)).client
        ref, found = slice.ref, await changes.delete(client, slice)
        parts = ref.project, ref.zone, ref.name, ref.source, slice.incarnation
        return " ".join(parts) if found else None

    async def finished(self, operation: str) -> bool:
        *ref, incarnation = operation.split()
        now = await self.get(SliceRef(*ref))
        return now is None or now.incarnation != incarnation

    async def describe(self, slice: Slice) -> dict[str, Any]:
        from tpudeck.cloud.gke import records

        return await records.describe(await self.cluster_of(slice.ref), slice)

    async def contexts(self, project: str) -> list[Context]:
        """List a project's clusters. The kubeconfig is read each time, to notice new ones."""
        if (files := kubeconfig.contents()) != self._files:
            self._contexts, self._files = await in_thread(lambda: kubeconfig.parse(files)), files
            for gone in self._clusters.keys() - set(self._contexts):
                await self._clusters.pop(gone).close()
        return [context for context in self._contexts if context.project == project]

    async def cluster(self, context: Context) -> "Cluster":
        if context not in self._clusters:
            kind = await in_thread(_load)
            self._clusters.setdefault(context, kind(context))
        return self._clusters[context]

    async def cluster_of(self, ref: SliceRef) -> "Cluster":
        name = ref.source.split("/")[1]
        for context in await self.contexts(ref.project):
            if (context.location, context.cluster) == (ref.zone, name):
                return await self.cluster(context)
        command = kubeconfig.credentials_command(ref.project, ref.zone, name)
        raise AuthError(f"The kubeconfig no longer has the cluster {name}. Run: {command}")

    async def named(self, project: str, name: str | None, location: str | None) -> list[Context]:
        """Find at least one cluster. A zone finds one that spans its region, as in xpk."""
        every = await self.contexts(project)
        found = [context for context in every if name in (None, context.cluster)]
        for place in (location, region_of(location)) if location else (None,):
            if there := [context for context in found if place in (None, context.location)]:
                return there
        command = kubeconfig.credentials_command(project, location or "LOCATION", name or "NAME")
        known = ", ".join(f"{context.cluster} in {context.location}" for context in every)
        wanted = f"cluster {name} of {project}" if name else f"cluster of {project}"
        where, others = f" in {location}" if location else "", f", only {known}" if known else ""
        raise NotFound(f"The kubeconfig has no {wanted}{where}{others}. Add it: {command}")

    async def _list(self, context: Context) -> list[Slice] | CloudError | None:
        """List one cluster. Returns None while its first answer is still to come."""
        cluster, clock = await self.cluster(context), asyncio.get_running_loop().time
        if not self._listeners:
            try:
                return await cluster.listing(None)
            except CloudError as error:
                return error
        failed_at, failure = self._failed.get(context, (-_RETRY, None))
        if (task := self._asking.get(context)) is None:
            if failure and clock() - failed_at < _RETRY and not cluster.watched:
                return failure
            task = self._asking[context] = asyncio.create_task(cluster.listing(self._changed))
            if not (await asyncio.wait([task], timeout=0.05 if failure else _WAIT))[0]:
                task.add_done_callback(lambda _: self._changed())
        elif cluster.watched:
            await asyncio.wait([task], timeout=_WAIT)
        if not task.done() or task.cancelled():
            return failure
        self._asking.pop(context, None)
        try:
            slices = task.result()
        except CloudError as error:
            self._failed[context] = clock(), error
            return error
        self._failed.pop(context, None)
        return slices

    def _changed(self) -> None:
        for listener in self._listeners:
            listener()


def _load() -> type["Cluster"]:
    with LOADING:
        for module in ("logs", "records"):  # which others then import on the event loop
            importlib.import_module(f"tpudeck.cloud.gke.{module}")
        from tpudeck.cloud.gke.cluster import Cluster
    return Cluster

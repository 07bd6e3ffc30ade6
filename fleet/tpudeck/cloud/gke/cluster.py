"""One cluster's workloads: listed on request, or kept up to date by watches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from tpudeck.cloud.gke import jobset_slices, objects
from tpudeck.cloud.gke.client import Client, Forbidden
from tpudeck.cloud.gke.hardware import Labels
from tpudeck.cloud.gke.kubeconfig import Context
from tpudeck.cloud.gke.objects import (
    JOBSET_API,
    JOBSET_NAME,
    KUEUE,
    JobSet,
    KueueWorkload,
    Object,
    Pod,
)
from tpudeck.cloud.gke.watch_cache import WatchCache
from tpudeck.concurrency import cancel, gathered
from tpudeck.errors import CloudError
from tpudeck.model.slices import Slice

_ADMISSION_SECONDS = 5.0
_SELECTOR_SIZE = 50
_MOST_NAMESPACES = 50
_READS_AT_ONCE = 16
_SETTLE_SECONDS = 0.2  # pods change in bursts


class _Version(objects.Part, frozen=True):
    group_version: str


class _Group(objects.Part, frozen=True):
    preferred_version: _Version


class _Scope:
    """The JobSets and their pods: everywhere, in one namespace, or of one name."""

    def __init__(self, client: Client, namespace: str | None, name: str | None = None) -> None:
        self.namespace = namespace
        named = {"fieldSelector": f"metadata.name={name}"} if name else {}
        owned = {"labelSelector": f"{JOBSET_NAME}={name}" if name else JOBSET_NAME}
        self.jobsets = WatchCache(
            client, objects.path(JOBSET_API, "jobsets", namespace), JobSet, named
        )
        self.pods = WatchCache(client, objects.path("v1", "pods", namespace), Pod, owned)

    async def load(self) -> None:
        await gathered(self.jobsets.load(), self.pods.load())

    def watch(self, changed: Callable[[], None]) -> list[asyncio.Task[None]]:
        return [asyncio.create_task(each.keep(changed)) for each in (self.jobsets, self.pods)]

    def check(self) -> None:
        if error := self.jobsets.error or self.pods.error:
            raise error.with_traceback(None)


class Cluster:
    def __init__(self, context: Context) -> None:
        self.context, self.client = context, Client(context)
        self.readers = asyncio.Semaphore(_READS_AT_ONCE)  # of nodes and logs, streams apart
        self._scopes: list[_Scope] = []
        self._watches: list[asyncio.Task[None]] = []
        self._listing = asyncio.Lock()
        self._nodes: dict[str, Labels] = {}
        # By a JobSet's uid: its admission with when that was read, and its slice with what went in.
        self._admissions: dict[str, tuple[float, KueueWorkload | None]] = {}
        self._read: dict[str, tuple[object, Slice | None]] = {}
        self._kueue: str | None = None

    @property
    def watched(self) -> bool:
        return bool(self._watches)

    async def close(self) -> None:
        await self.stop_watching()
        await self.client.close()

    async def stop_watching(self) -> None:
        watches, self._watches = self._watches, []
        await cancel(*watches)

    async def listing(self, changed: Callable[[], None] | None) -> list[Slice]:
        """List the workloads. With `changed`, start watches, which then serve later listings."""
        async with self._listing:
            if any(scope.jobsets.is_stale or scope.pods.is_stale for scope in self._scopes):
                await self.stop_watching()
            if not self._watches:
                self._scopes = await self._permitted()
                if changed:
                    self._watches = [task for s in self._scopes for task in s.watch(changed)]
            for task in filter(asyncio.Task.done, self._watches):
                task.result()
            slices = [slice for scope in self._scopes for slice in await self._slices(scope)]
            listed = {uid for scope in self._scopes for uid in scope.jobsets.objects}
            self._read = {uid: kept for uid, kept in self._read.items() if uid in listed}
            return slices

    async def within(self, namespace: str, name: str | None = None) -> list[Slice]:
        await (scope := _Scope(self.client, namespace, name)).load()
        return await self._slices(scope)

    async def follow(self, namespace: str, name: str) -> AsyncGenerator[Slice | CloudError | None]:
        """Yield what has the name, now and after each change; or why that is not known."""
        await (scope := _Scope(self.client, namespace, name)).load()
        changed = asyncio.Event()
        watches = scope.watch(changed.set)
        try:
            while True:
                changed.clear()
                try:
                    yield next(iter(await self._slices(scope)), None)
                except CloudError as error:
                    yield error
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ADMISSION_SECONDS):
                        await changed.wait()
                await asyncio.sleep(_SETTLE_SECONDS)
        finally:
            await cancel(*watches)

    async def kueue_api(self) -> str | None:
        """Return the version of Kueue's API, or None if the cluster has no Kueue."""
        if not self._kueue and (group := await self.client.get(f"/apis/{KUEUE}", _Group)):
            self._kueue = group.preferred_version.group_version
        return self._kueue

    async def _permitted(self) -> list[_Scope]:
        try:
            await (everywhere := _Scope(self.client, None)).load()
            return [everywhere]
        except Forbidden as error:
            refusal = error
        names = [*self.context.namespaces, "default"]
        with suppress(Forbidden):
            found = await self.client.items(objects.path("v1", "namespaces"), Object)
            names += [each.metadata.name for each in found]

        async def load(namespace: str) -> _Scope | None:
            with suppress(Forbidden):
                await (scope := _Scope(self.client, namespace)).load()
                return scope
            return None

        tried = await gathered(*map(load, [*dict.fromkeys(names)][:_MOST_NAMESPACES]))
        if scopes := [scope for scope in tried if scope]:
            return scopes
        raise refusal

    async def _slices(self, scope: _Scope) -> list[Slice]:
        scope.check()
        jobsets, by_name = [*scope.jobsets.objects.values()], defaultdict(list)
        for pod in scope.pods.objects.values():
            by_name[pod.metadata.namespace, pod.metadata.labels[JOBSET_NAME]].append(pod)
        own = {
            j.metadata.uid: _own(j, by_name[j.metadata.namespace, j.metadata.name]) for j in jobsets
        }
        samples = set(map(_sample_node, own.values())) - {"", *self._nodes}
        queued = [j.metadata.uid for j in jobsets if j.spec.suspend]
        await gathered(self._read_admissions(scope, queued), *map(self._read_node, samples))
        slices = (self._slice(jobset, own[jobset.metadata.uid]) for jobset in jobsets)
        return [slice for slice in slices if slice]

    def _slice(self, jobset: JobSet, pods: list[Pod]) -> Slice | None:
        """Read a JobSet as a slice, or reuse the last reading if nothing has changed."""
        uid, node = jobset.metadata.uid, _sample_node(pods)
        admission = self._admissions[uid][1] if jobset.spec.suspend else None
        given = jobset, pods, {node: self._nodes.get(node, {})}, admission
        if uid not in self._read or self._read[uid][0] != given:
            self._read[uid] = given, jobset_slices.read(self.context, *given)
        return self._read[uid][1]

    async def _read_node(self, name: str) -> None:
        """Read its labels, which say how it is billed. If forbidden, the pods' selectors do."""
        node = None
        with suppress(Forbidden):
            async with self.readers:
                node = await self.client.get(objects.path("v1", "nodes", name=name), Object)
        self._nodes[name] = node.metadata.labels if node else {}

    async def _read_admissions(self, scope: _Scope, uids: list[str]) -> None:
        now, label = time.monotonic(), f"{KUEUE}/job-uid"
        ages = {uid: now - read_at for uid, (read_at, _) in self._admissions.items()}
        due = [uid for uid in uids if ages.get(uid, _ADMISSION_SECONDS) >= _ADMISSION_SECONDS]
        found: dict[str, KueueWorkload] = {}
        with suppress(CloudError):  # all that is lost is the queue's reason
            if due and (api := await self.kueue_api()):
                path = objects.path(api, "workloads", scope.namespace)
                for at in range(0, len(due), _SELECTOR_SIZE):
                    among = f"{label} in ({','.join(due[at : at + _SELECTOR_SIZE])})"
                    admissions = await self.client.items(path, KueueWorkload, labelSelector=among)
                    found |= {each.metadata.labels[label]: each for each in admissions}
        self._admissions |= {uid: (now, found.get(uid)) for uid in due}


def _own(jobset: JobSet, pods: list[Pod]) -> list[Pod]:
    """Drop an earlier namesake's pods: by uid, or by age where old controllers give none."""
    about = jobset.metadata
    born = objects.seconds(about.creation_timestamp) or 0
    return [
        pod
        for pod in pods
        if pod.metadata.labels.get(objects.JOBSET_UID, about.uid) == about.uid
        and (objects.seconds(pod.metadata.creation_timestamp) or born) >= born
    ]


def _sample_node(pods: list[Pod]) -> str:
    with_chips = (p for p in pods if p.spec.asks_for(objects.TPU) or p.spec.asks_for(objects.GPU))
    return min((pod.spec.node_name for pod in with_chips if pod.spec.node_name), default="")

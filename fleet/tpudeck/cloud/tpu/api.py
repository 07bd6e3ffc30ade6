"""The Cloud TPU API as a Provider. Google's client is loaded and called in threads."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tpudeck.cloud.provider import Listing, Needs
from tpudeck.cloud.session import Apis
from tpudeck.cloud.tpu import audit, nodes, requirements
from tpudeck.concurrency import LOADING, in_thread
from tpudeck.errors import InvalidInput
from tpudeck.model import accelerators
from tpudeck.model.checks import Check
from tpudeck.model.hardware import Hardware
from tpudeck.model.slices import Fitting, Slice, SliceRef, SliceSpec

if TYPE_CHECKING:
    from tpudeck.cloud.tpu.calls import TpuCalls

T = TypeVar("T")

_FLEX_START = ("v5e", "v5p", "v6e")


class TpuApi:
    name, title = "tpu", "the Cloud TPU API"
    options, assembles = frozenset[str](), False

    def __init__(self) -> None:
        self._calls: TpuCalls | None = None

    async def _call(self, work: Callable[["TpuCalls"], T]) -> T:
        def load_and_work() -> T:
            with LOADING:
                from tpudeck.cloud.tpu.calls import TpuCalls

                self._calls = calls = self._calls or TpuCalls()
            return work(calls)

        return await in_thread(load_and_work)

    def refusal(self, spec: SliceSpec) -> str | None:
        wanted = accelerators.recognise(spec.accelerator)
        if wanted is None or wanted.generation.runtime is None:
            return f"The Cloud TPU API has no {spec.accelerator}."
        if spec.pricing == "flex-start" and wanted.generation.name not in _FLEX_START:
            return f"The Cloud TPU API has flex-start only for {', '.join(_FLEX_START)}."
        return None

    def needs(self, hosts: int) -> Needs:
        return requirements.NEEDS

    async def offers(self, project: str, zone: str, wanted: Hardware) -> bool:
        await self.check_zone(project, zone)
        path, what = f"projects/{project}/locations/{zone}", f"list the accelerator types of {zone}"
        types = await Apis().items(what, "tpu", f"{path}/acceleratorTypes", "acceleratorTypes")
        return any(entry.get("type") == wanted.name for entry in types)

    async def quota(self, project: str, zone: str, wanted: Hardware, held: list[Slice]) -> Check:
        return await requirements.check(
            Apis(), project, zone, accelerators.parse(wanted.name), held
        )

    async def warm_up(self) -> None:
        await self._call(lambda api: api.changes)

    async def list_slices(self, project: str) -> Listing:
        return await self._call(lambda api: api.list_slices(project))

    async def get(self, ref: SliceRef) -> Slice | None:
        return await self._call(lambda api: api.get(ref))

    async def check_zone(self, project: str, zone: str) -> None:
        await self._call(lambda api: api.check_zone(project, zone))

    async def design(self, ref: SliceRef, spec: SliceSpec) -> dict[str, Any]:
        return await self._call(lambda api: api.design(ref, spec))

    async def redesign(self, slice: Slice, accelerator: str) -> dict[str, Any]:
        ref = slice.ref
        spec = SliceSpec(ref.name, accelerator, (ref.zone,))
        if refusal := self.refusal(spec):
            raise InvalidInput(f"{refusal} Create another slice with `tpudeck up`.")
        return nodes.resized(slice, await self.design(ref, spec))

    async def create(self, ref: SliceRef, blueprint: dict[str, Any], lineage: str) -> str:
        return await self._call(lambda api: api.create(ref, blueprint, lineage))

    async def delete(self, slice: Slice) -> str | None:
        return await self._call(lambda api: api.changes.delete(slice))

    async def switch(self, slice: Slice, on: bool) -> str:
        return await self._call(lambda api: api.changes.switch(slice, on))

    async def describe(self, slice: Slice) -> dict[str, Any]:
        return await self._call(lambda api: api.describe(slice))

    async def finished(self, operation: str) -> bool:
        return await self._call(lambda api: api.finished(operation))

    async def preempted_at(self, slice: Slice, since: float) -> float | None:
        return await audit.preempted_at(slice, since)

    async def host_keys(self, slice: Slice, worker: int) -> list[str]:
        return await self._call(lambda api: api.host_keys(slice, worker))

    async def vm_name(self, slice: Slice, worker: int) -> str | None:
        return await self._call(lambda api: api.vm_name(slice, worker))

    async def refit(self, slice: Slice, fitting: Fitting) -> str | None:
        return await self._call(lambda api: api.refit(slice, fitting))

"""What a zone offers, and at what price."""

from decimal import Decimal

from msgspec import Struct

from tpudeck.cloud.apis import Apis
from tpudeck.errors import InvalidInput
from tpudeck.model import accelerators
from tpudeck.services import Services
from tpudeck.spend.terms import Kind

_CAPACITY = (
    "Google does not say what is free: only a create finds that out, and it needs quota too."
    " `tpudeck up --queued` waits for room."
)


class Availability(Struct, frozen=True):
    accelerator: str
    zone: str
    offered: bool
    spot_usd_per_hour: Decimal | None  # None if unknown
    on_demand_usd_per_hour: Decimal | None
    note: str


async def runtimes(services: Services, zone: str | None = None) -> list[str]:
    if not (zone := zone or services.settings.zone):
        raise InvalidInput("No zone is set. Pass --zone, such as us-central2-b.")
    found = await _listed(services, zone, "runtimeVersions", "runtimes")
    return sorted(entry["version"] for entry in found)


async def availability(
    services: Services, accelerator: str, zone: str | None = None
) -> Availability:
    wanted = accelerators.parse(accelerator)
    name, usual = wanted.name, ", ".join(wanted.generation.zones)
    if not (zone := zone or services.settings.zone):
        raise InvalidInput(f"No zone is set. Pass --zone: {name} is usually in {usual}.")
    types = await _listed(services, zone, "acceleratorTypes", "accelerator types")
    offered = any(entry.get("type") == name for entry in types)
    await services.prices.refresh()
    project = services.settings.require_project()
    spot, on_demand = (
        services.prices.charge(Kind(project, zone, name, pricing)).rate if offered else None
        for pricing in ("spot", "on-demand")
    )
    if offered:
        note = f"{_CAPACITY} {services.prices.notice or ''}".strip()
    elif wanted.generation.runtime is None:
        note = f"The Cloud TPU API has no {wanted.generation.name}. Compute Engine and GKE do."
    else:
        note = f"{wanted.generation.name} is usually in {usual}."
    return Availability(name, zone, offered, spot, on_demand, note)


async def _listed(services: Services, zone: str, kind: str, words: str) -> list[dict[str, str]]:
    project = services.settings.require_project()
    await services.providers.check_zone(project, zone)
    path = f"projects/{project}/locations/{zone}/{kind}"
    return await Apis().items(f"list the {words} of {zone}", "tpu", path, kind)

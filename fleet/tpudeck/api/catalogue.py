"""What a zone offers, and at what price."""

from decimal import Decimal

from msgspec import Struct

from tpudeck.errors import InvalidInput
from tpudeck.model import hardware
from tpudeck.model.slices import SliceSpec
from tpudeck.services import Services
from tpudeck.spend.terms import Kind

_CAPACITY = (
    "Google does not say what is free: only a create finds that out, and it needs quota too."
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
    project = services.settings.require_project()
    await services.providers.check_zone(project, zone)
    path = f"projects/{project}/locations/{zone}/runtimeVersions"
    doing = f"list the runtimes of {zone}"
    found = await services.providers.session.items(doing, "tpu", path, "runtimeVersions")
    return sorted(entry["version"] for entry in found)


async def availability(
    services: Services, accelerator: str, zone: str | None = None
) -> Availability:
    wanted = hardware.parse(accelerator)
    name, usual = wanted.name, ", ".join(wanted.zones)
    if not (zone := zone or services.settings.zone):
        raise InvalidInput(f"No zone is set. Pass --zone: {name} is usually in {usual}.")
    project = services.settings.require_project()
    provider = services.providers.to_create(SliceSpec("any", name))
    offered = await provider.offers(project, zone, wanted)
    await services.prices.refresh()
    spot, on_demand = (
        services.prices.charge(Kind(project, zone, name, pricing)).rate if offered else None
        for pricing in ("spot", "on-demand")
    )
    if offered:
        waits = provider.needs(wanted.hosts).queue_flag
        note = f"{_CAPACITY} `tpudeck up {waits}` waits for room. {services.prices.notice or ''}"
    else:
        note = f"{wanted.chip} is usually in {usual}."
    return Availability(name, zone, offered, spot, on_demand, note.strip())

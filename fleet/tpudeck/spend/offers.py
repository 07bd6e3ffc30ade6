"""Compare the ways to have one accelerator: regions, and pricing modes."""

from collections import defaultdict

from tpudeck.model import hardware
from tpudeck.model.spend import Offer
from tpudeck.spend.prices import PriceBook
from tpudeck.spend.terms import Charge, Kind

_MODES = ("on-demand", "spot", "flex-start", "reserved")


def compare(prices: PriceBook, name: str, project: str, only: str | None) -> list[Offer]:
    """The cheapest first. A zone that is documented to have it is listed even without a price."""
    documented, terms = hardware.parse(name).zones, prices.tariff.terms
    named = {z for c in (*terms.rates, *terms.grants, *terms.reservations) for z in c.zones}
    zones = {*documented, *(place for place in named if place.count("-") > 1)}
    regions = {key.rpartition(" ")[2] for key in prices.rates} | (named - zones)
    zones |= {f"{region}-" for region in regions - {z.rpartition("-")[0] for z in documented}}
    alike: defaultdict[tuple[str, str, Charge], list[str]] = defaultdict(list)
    for zone in [only] if only else sorted(zones):
        for pricing in _MODES:
            kind = Kind(project, zone, name, pricing)
            charge = prices.charge(kind)
            granted = terms.grant(kind, prices.today) and pricing in _MODES[:2]
            expected = pricing == "on-demand" and zone in (*documented, only)
            if charge.rate is not None or granted or expected:
                alike[zone.rpartition("-")[0], pricing, charge].append(zone)
    offers = [
        Offer(region, tuple(zone for zone in some if not zone.endswith("-")), pricing, *charge)
        for (region, pricing, charge), some in alike.items()
    ]
    return sorted(
        offers,
        key=lambda o: (o.payable_per_hour is None, o.payable_per_hour, not o.zones, o.region),
    )

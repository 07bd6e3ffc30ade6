"""Published TPU prices, among SKUs that a careless reader would confuse.

Where no price is published the catalogue has no SKU, as happens in the real one.
"""

from collections.abc import Iterator
from decimal import Decimal

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud.sku import PLACES, Sku

# All prices are in dollars for one chip for one hour.
_ON_DEMAND = {
    "TpuV5e": {
        "Americas": "1.20",
        "Las Vegas": "1.20",
        "Dallas": "1.416",
        "Netherlands": "1.56",
        "Delhi": "1.44132",
    },
    "TpuV5p": {"Americas": "4.20", "Columbus": "4.20", "Sao Paulo": "6.430995"},
    "TpuV6e": {
        "Americas": "2.70",
        "Columbus": "2.70",
        "Dallas": "2.70",
        "Netherlands": "2.97",
        "Tokyo": "3.24",
    },
    "TPU7x": {"Americas": "12.00"},
}
_SPOT = {
    "TpuV5e": {"Las Vegas": "0.494", "Singapore": "0.78"},
    "TpuV5p": {"Americas": "0.84", "Columbus": "1.68"},
    "TpuV6e": {"Americas": "0.54", "Columbus": "1.40", "Netherlands": "1.78"},
    "TPU7x": {"Americas": "4.33"},
}
_FLEX_START = {"TpuV5e": "0.60", "TpuV5p": "2.10", "TpuV6e": "1.35", "TPU7x": "6.00"}
_OLDER = (
    ("Tpu-v2 Accelerator", "Europe", "1.2375"),
    ("Tpu-v2 Pod Accelerator", "USA", "1.50"),
    ("Tpu-v2 Pod Accelerator", "Europe", "1.50"),
    ("Tpu-v3 Accelerator", "Europe", "2.20"),
    ("Preemptible Tpu-v3 Pod Accelerator", "Europe", "0.60"),
    ("Tpu-v3 Pod Accelerator", "Europe", "2.00"),
    ("Preemptible Tpu-v4 Pod Accelerator", "USA", "0.966"),
    ("Tpu-v4 Pod Accelerator", "USA", "3.22"),
)
_CHIPS_IN_OLDER_UNIT = 4
# The wording of these is Google's. Their share of the on-demand price is only plausible.
_DECOYS = (
    ("Capacity Optimized {chip} running in {place}", "OnDemand", "1.1"),
    ("Reserved {chip} in {place} in Calendar Mode", "OnDemand", "0.7"),
    ("Commitment v1: {chip} running in {place} for 1 Year", "Commit1Yr", "0.7"),
    ("Commitment v1: {chip} running in {place} for 3 Years", "Commit3Yr", "0.45"),
)
_FILLER = (
    ("N2 Instance Core running in {place}", "CPU", "h", "0.03"),
    ("N2 Instance Ram running in {place}", "RAM", "GiBy.h", "0.004"),
    ("Balanced PD Capacity in {place}", "SSD", "GiBy.mo", "0.1"),
)
_PUBLISHED_DECOYS = (
    Sku("Reserved TpuV5p in Delhi in Calendar Mode", "Delhi", Decimal("2.94")),
    Sku(
        "Commitment v1: TpuV5p running in Netherlands for 3 Years",
        "Netherlands",
        Decimal("1.911"),
        "Commit3Yr",
    ),
)


def cloud_tpu() -> list[Sku]:
    # These say OnDemand even when they are preemptible.
    skus = [
        Sku(f"{name} {place}", place, Decimal(price) * _CHIPS_IN_OLDER_UNIT)
        for name, place, price in _OLDER
    ]
    if not flipped("other-sku-wording"):
        return skus
    commitments = [
        Sku(f"Commitment v1: {sku.description} for 1 Year", sku.place, sku.price / 2, "Commit1Yr")
        for sku in skus
        if not sku.description.startswith("Preemptible")
    ]
    return [sku._replace(description=_reworded(sku.description)) for sku in skus] + commitments


def _reworded(description: str) -> str:
    """Only the words `Tpu-vN`, `Pod` and `Preemptible` are known, and not where they stand."""
    plain = description.removeprefix("Preemptible ")
    return f"Cloud {plain}{' (Preemptible)' * (plain != description)}"


def cloud_storage() -> list[Sku]:
    return [Sku("Standard Storage US", "USA", Decimal("0.02"), group="Storage", unit="GiBy.mo")]


def compute_engine() -> Iterator[Sku]:
    yield from _PUBLISHED_DECOYS
    for chip, places in _ON_DEMAND.items():
        for place, price in places.items():
            yield Sku(f"{chip} running in {place}", place, Decimal(price))
            for wording, usage, share in _DECOYS:
                description = wording.format(chip=chip, place=place)
                yield Sku(description, place, Decimal(price) * Decimal(share), usage)
            if price == places["Americas"]:
                flex = f"DWS Defined Duration {chip.removeprefix('Tpu')} running in {place}"
                yield Sku(flex, place, Decimal(_FLEX_START[chip]))
    for chip, places in _SPOT.items():
        for place, price in places.items():
            description = f"{chip} attached to Spot Preemptible VMs running in {place}"
            yield Sku(description, place, Decimal(price), "Preemptible")
    for wording, group, unit, price in _FILLER:
        for place in PLACES:
            description = wording.format(place=place)
            yield Sku(description, place, Decimal(price), group=group, unit=unit)

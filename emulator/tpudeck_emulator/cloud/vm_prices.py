"""Compute Engine's SKUs other than TPUs: the parts of GPU VMs, and the bulk that surrounds them."""

import itertools
from collections.abc import Iterator
from decimal import Decimal

from tpudeck_emulator.cloud.sku import PLACES, Sku

# Dollars an hour in Americas. docs/emulator.md says which are Google's and which are invented.
_GPUS = {
    "Nvidia Tesla T4 GPU": "0.35",
    "Nvidia L4 GPU": "0.56",
    "Nvidia Tesla A100 GPU": "2.933908",
    "Nvidia Tesla A100 80GB GPU": "3.92808",
    "Nvidia H100 80GB GPU": "9.796550569",
    "Nvidia H100 80GB Plus GPU": "10.344275712",
    "H200 141GB GPU": "9.31174",
}
_B200, _B200_PRICE, _B200_SPOT_PRICE = "A4 Nvidia B200 (1 gpu slice)", "16.11", "4.9542"
_CORE_AND_GIB = {
    "N1 Predefined": ("0.031611", "0.004237"),
    "G2": ("0.025", "0.003"),
    "A2": ("0.031611", "0.004237"),
    "A3": ("0.0255", "0.0022"),
    "A3Plus": ("0.027", "0.0023"),
    "A3Ultra": ("0.024", "0.002"),
}
_MARK_UPS = {"Americas": Decimal(1), "Netherlands": Decimal("1.1")}
_SPOT_SHARE, _FLEX_SHARE, _DECOY_SHARE = Decimal("0.4"), Decimal("0.5"), Decimal("0.6")
_FLEX = "DWS Defined Duration"
_GPU_DECOYS = (
    ("Reserved {gpu} in {place} in Calendar Mode", "OnDemand"),
    ("Commitment v1: {gpu} running in {place} for 1 Year", "Commit1Yr"),
)
_OTHER_SERIES = ("C2D AMD", "C3", "C3D", "C4", "C4D", "E2", "H3", "N2D AMD", "N4", "T2D AMD", "Z3")
_OTHER_FORMS = ("", " Custom", " Custom Extended", " Sole Tenancy")


def gpu_vms() -> Iterator[Sku]:
    for place, mark_up in _MARK_UPS.items():
        for gpu, listed in _GPUS.items():
            # One GPU has two names, by region.
            gpu = gpu if place == "Americas" else gpu.replace("Plus", "Mega")
            price = Decimal(listed) * mark_up
            yield Sku(f"{gpu} running in {place}", place, price, group="GPU")
            spot = f"{gpu} attached to Spot Preemptible VMs running in {place}"
            yield Sku(spot, place, price * _SPOT_SHARE, "Preemptible", "GPU")
            flex = f"{gpu} attached to {_FLEX} VMs running in {place}"
            yield Sku(flex, place, price * _FLEX_SHARE, group="GPU")
            for wording, usage in _GPU_DECOYS:
                decoy = wording.format(gpu=gpu, place=place)
                yield Sku(decoy, place, price * _DECOY_SHARE, usage, "GPU")
        # It includes its host, and says OnDemand even when it is spot.
        for prefix, listed in (("", _B200_PRICE), ("Spot Preemptible ", _B200_SPOT_PRICE)):
            description = f"{prefix}{_B200} running in {place}"
            yield Sku(description, place, Decimal(listed) * mark_up, group="GPU")
        for series, (core, gib) in _CORE_AND_GIB.items():
            yield from _host(series, place, Decimal(core) * mark_up, Decimal(gib) * mark_up)


def bulk() -> Iterator[Sku]:
    """Endless SKUs that price no accelerator."""
    for series, form, place in itertools.product(_OTHER_SERIES, _OTHER_FORMS, PLACES):
        yield from _host(series + form, place, Decimal("0.033"), Decimal("0.0045"))
    for image in itertools.count(1):
        for part in ("CPU", "RAM", "GPU"):
            description = f"Licensing Fee for Marketplace Image {image} ({part} cost)"
            yield Sku(description, None, Decimal(image % 40) / 100, group="Google")


def _host(series: str, place: str, core: Decimal, gib: Decimal) -> Iterator[Sku]:
    for part, group, unit, price in (("Core", "CPU", "h", core), ("Ram", "RAM", "GiBy.h", gib)):
        group = "N1Standard" if series.startswith("N1") else group
        description = f"{series} Instance {part} running in {place}"
        yield Sku(description, place, price, "OnDemand", group, unit)
        spot = f"Spot Preemptible {description}"
        yield Sku(spot, place, price * _SPOT_SHARE, "Preemptible", group, unit)
        if series in _CORE_AND_GIB:
            flex = f"{_FLEX} {series} {part} running in {place}"
            yield Sku(flex, place, price * _FLEX_SHARE, "OnDemand", group, unit)

"""Pick prices out of the catalogue's SKUs, most of which only look like the right one."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from tpudeck.model.accelerators import Accelerator
from tpudeck.model.gpus import Machine

# USD an hour for one chip, core, GiB or GPU, by "product pricing region".
Rates = dict[str, Decimal]


class Sku(NamedTuple):
    description: str
    regions: tuple[str, ...]
    usd: Decimal


# Anchored, since commitments, reservations and "Capacity Optimized" SKUs repeat these words.
_SPOT = r"(?:attached to spot preemptible vms )?"
_CHIP = re.compile(rf"tpu(v\d+[a-z]?|\d+x) {_SPOT}running in ")
_FLEX_CHIP = re.compile(r"dws defined duration (?:tpu)?(v\d+[a-z]?|\d+x) running in ")
# Of these, only the words are known, and not their order.
_FOUR_CHIPS = re.compile(r"(?!.*\b(?:commit|reserv|capacity opt)).*\btpu-(v[234])\b")
_TIER = r"(?:spot preemptible |dws defined duration )?"
_ATTACHED = rf"(?:attached to {_TIER}vms )?"
_HOST_PART = re.compile(
    rf"{_TIER}(a[23]\w*|g2|n1)(?: predefined)?(?: instance)? (core|ram) running in "
)
_GPU = re.compile(
    r"(?:nvidia )?(?:tesla )?([a-z]\d+)(?: (\d+gb))?(?: (mega|plus))?(?: \d+gb)?"
    rf" gpu {_ATTACHED}running in "
)
_GPU_WITH_HOST = re.compile(rf"{_TIER}a4 nvidia (b200) \(1 gpu slice\) {_ATTACHED}running in ")


def rates_from(skus: Iterable[Sku]) -> Rates:
    rates: Rates = {}
    for sku in skus:
        words = sku.description.lower()
        if sku.usd and (sold := _product(words)):
            product, units = sold
            pricing = "spot" if "preemptible" in words else "on-demand"  # usageType is not reliable
            pricing = "flex-start" if "dws defined duration" in words else pricing
            rates.update({f"{product} {pricing} {at}": sku.usd / units for at in sku.regions})
    return rates


def _product(words: str) -> tuple[str, int] | None:
    """Return what a SKU sells, and how many of them at a time."""
    if found := _CHIP.match(words) or _FLEX_CHIP.match(words):
        return (found[1] if found[1][0] == "v" else f"tpu{found[1]}"), 1
    if found := _FOUR_CHIPS.match(words):
        return _chip(found[1], pod="pod" in words), 4
    if found := _HOST_PART.match(words):
        return f"{found[1].replace('mega', 'plus')}-{found[2]}", 1
    if found := _GPU_WITH_HOST.match(words):
        return found[1], 1
    if found := _GPU.match(words):
        gpu = "a100-80gb" if (found[1], found[2]) == ("a100", "80gb") else found[1]
        return f"{gpu}-mega" if found[3] else gpu, 1
    return None


def tpu_rate(rates: Rates, accelerator: Accelerator, pricing: str, region: str) -> Decimal | None:
    """Return USD an hour for the whole slice, hosts included, if the catalogue says."""
    chip = _chip(accelerator.generation.name, pod=accelerator.hosts > 1)
    rate = rates.get(f"{chip} {pricing} {region}")
    return None if rate is None else rate * accelerator.chips


def machine_rate(rates: Rates, machine: Machine, pricing: str, region: str) -> Decimal | None:
    """Return USD an hour for a GPU VM without disks, if each of its parts has a price."""
    parts = {machine.gpu: machine.gpus}
    if machine.family:
        parts |= {f"{machine.family}-core": machine.cores, f"{machine.family}-ram": machine.gib}
    try:
        return sum((rates[f"{p} {pricing} {region}"] * n for p, n in parts.items()), Decimal(0))
    except KeyError:
        return None


def _chip(generation: str, pod: bool) -> str:
    return f"{generation}-pod" if pod and generation in ("v2", "v3") else generation

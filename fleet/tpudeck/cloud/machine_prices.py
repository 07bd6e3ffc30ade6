"""What a GPU VM costs: its cores, its memory and its GPUs, each under a SKU of its own."""

from decimal import Decimal

from tpudeck.cloud.skus import Rates
from tpudeck.model.gpus import MACHINES as MACHINES
from tpudeck.model.gpus import Machine


def machine_rate(rates: Rates, machine: Machine, pricing: str, region: str) -> Decimal | None:
    """Return USD an hour, without disks. None unless every part has a price."""
    parts = {machine.gpu: machine.gpus}
    if machine.family:
        parts |= {f"{machine.family}-core": machine.cores, f"{machine.family}-ram": machine.gib}
    try:
        return sum((rates[f"{p} {pricing} {region}"] * n for p, n in parts.items()), Decimal(0))
    except KeyError:
        return None

"""What a GPU VM costs, against the figures that Google publishes for whole machines."""

from decimal import Decimal

import pytest

from tpudeck.cloud.skus import Sku, machine_rate, rates_from
from tpudeck.model.gpus import MACHINES
from tpudeck.spend import list_prices

REGION = "us-central1"


@pytest.mark.parametrize(
    ("machine", "on_demand", "spot"),
    [
        ("g2-standard-4", 0.7068, 0.4241),
        ("a2-highgpu-1g", 3.6734, 2.2040),
        ("a2-ultragpu-1g", 5.0688, 3.0412),
        ("a3-highgpu-8g", 88.49, 52.96),
        ("a3-megagpu-8g", 93.40, 55.89),
    ],
)
def test_the_table_is_within_the_cost_of_a_machines_local_ssds(machine, on_demand, spot):
    for pricing, usd in ("on-demand", on_demand), ("spot", spot):
        rate = machine_rate(list_prices.RATES, MACHINES[machine], pricing, REGION)
        assert float(rate) == pytest.approx(usd, rel=0.01)


def test_flex_start_has_skus_of_its_own_whose_words_come_in_either_order():
    listed = {
        "Nvidia H100 80GB GPU attached to DWS Defined Duration VMs": "4.200761",
        "Nvidia H100 Mega 80GB GPU attached to DWS Defined Duration VMs": "4.423936",
        "DWS Defined Duration A3 Core": "0.010934",
        "DWS Defined Duration A3 Ram": "0.000952",
        "DWS Calendar Mode A3 Core": "9",
    }
    rates = rates_from(
        Sku(f"{words} running in Americas", (REGION,), Decimal(usd))
        for words, usd in listed.items()
    )
    rate = machine_rate(rates, MACHINES["a3-highgpu-1g"], "flex-start", REGION)
    assert round(rate, 5) == Decimal("4.70781")
    assert rates[f"h100-mega flex-start {REGION}"] == Decimal("4.423936")
    assert all(" flex-start " in key for key in rates)

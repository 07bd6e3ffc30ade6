import json
import os
from decimal import Decimal
from pathlib import Path

import pytest

from tpudeck.cloud.skus import Sku, rates_from, tpu_rate
from tpudeck.model import accelerators


@pytest.mark.parametrize(
    ("name", "chips", "hosts"),
    [
        ("v2-8", 4, 1),
        ("v3-32", 16, 4),
        ("v4-32", 16, 4),
        ("v5e-1", 1, 1),
        ("v5litepod-8", 8, 1),
        ("v5litepod-16", 16, 4),
        ("v5p-8", 4, 1),
        ("V6E-256", 256, 64),
        ("tpu7x-256", 128, 32),
    ],
)
def test_chips_and_hosts(name, chips, hosts):
    accelerator = accelerators.parse(name)
    assert (accelerator.chips, accelerator.hosts) == (chips, hosts)


def rate(skus, accelerator, pricing, region="us-east5"):
    return tpu_rate(rates_from(skus), accelerators.parse(accelerator), pricing, region)


def test_prices_are_told_from_their_decoys_and_units():
    listed = {
        "TpuV6e running in Columbus": "2.70",
        "TpuV6e attached to Spot Preemptible VMs running in Columbus": "1.40",
        "Capacity Optimized TpuV6e running in Columbus": "9",
        "Commitment v1: TpuV6e running in Columbus for 1 Year": "9",
        "DWS Defined Duration V6e running in Columbus": "1.35",
        "Tpu-v3 Pod Accelerator": "8",
        "Preemptible Tpu-v3 Pod Accelerator": "2.40",
        "Tpu-v3 Accelerator": "8.80",
    }
    skus = [Sku(words, ("us-east5",), Decimal(usd)) for words, usd in listed.items()]
    assert rate(skus, "v6e-16", "on-demand") == Decimal("43.20")
    assert rate(skus, "v6e-16", "spot") == Decimal("22.40")
    assert rate(skus, "v6e-16", "flex-start") == Decimal("21.60")
    assert rate(skus, "v3-8", "on-demand") == Decimal("8.80")
    assert rate(skus, "v3-32", "spot") == Decimal("9.60")
    assert rate(skus, "v6e-16", "reserved") is None
    assert rate(skus, "v6e-16", "spot", "us-west4") is None


@pytest.mark.skipif("SAMPLE_SKUS" not in os.environ, reason="SAMPLE_SKUS names a catalogue extract")
def test_real_skus():
    skus = []
    for sku in json.loads(Path(os.environ["SAMPLE_SKUS"]).read_text())["skus"]:
        price = sku["pricingInfo"][0]["pricingExpression"]["tieredRates"][0]["unitPrice"]
        usd = int(price["units"]) + Decimal(price["nanos"]) / 10**9
        skus.append(Sku(sku["description"], sku["serviceRegions"], usd))
    assert rate(skus, "v5litepod-4", "on-demand", "asia-south2") == Decimal("5.76528")
    assert rate(skus, "v5p-8", "on-demand", "southamerica-east1") == Decimal("25.72398")
    assert rate(skus, "v6e-8", "on-demand", "us-south1") == Decimal("21.60")
    assert rate(skus, "tpu7x-8", "on-demand", "us-central1") == 48
    assert rate(skus, "v5litepod-4", "spot", "asia-southeast1") == Decimal("3.12")
    assert rate(skus, "v5p-8", "on-demand", "asia-south2") is None
    assert rate(skus, "v5p-8", "on-demand", "europe-west4") is None

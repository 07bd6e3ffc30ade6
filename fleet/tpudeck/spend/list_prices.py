"""Google's list prices on one date, which stand in until the catalogue has been read."""

from decimal import Decimal

from tpudeck.cloud.skus import Rates

DATE = "October 2026"

_AMERICAS = "us-central1 us-east1 us-west1"
# USD a chip-hour. Spot prices are the last ones seen, and move by the month.
_PRICES = (
    ("v2 on-demand", "1.2375", "europe-west4"),
    ("v2-pod on-demand", "1.50", "us-central1 europe-west4"),
    ("v3 on-demand", "2.20", "europe-west4"),
    ("v3-pod on-demand", "2.00", "europe-west4"),
    ("v3-pod spot", "0.60", "europe-west4"),
    ("v4 on-demand", "3.22", "us-central2"),
    ("v4 spot", "0.966", "us-central2"),
    ("v5e on-demand", "1.20", f"{_AMERICAS} us-west4"),
    ("v5e on-demand", "1.416", "us-south1"),
    ("v5e on-demand", "1.56", "europe-west4"),
    ("v5e flex-start", "0.60", f"{_AMERICAS} us-west4"),
    ("v5e spot", "0.494", "us-west4"),
    ("v5p on-demand", "4.20", f"{_AMERICAS} us-east5"),
    ("v5p flex-start", "2.10", f"{_AMERICAS} us-east5"),
    ("v5p spot", "0.84", "us-central1"),
    ("v5p spot", "1.68", "us-east5"),
    ("v6e on-demand", "2.70", f"{_AMERICAS} us-east5 us-south1"),
    ("v6e on-demand", "2.97", "europe-west4"),
    ("v6e on-demand", "3.24", "asia-northeast1"),
    ("v6e flex-start", "1.35", f"{_AMERICAS} us-east5 us-south1"),
    ("v6e spot", "0.54", "us-central1"),
    ("v6e spot", "1.40", "us-east5"),
    ("v6e spot", "1.78", "europe-west4"),
    ("tpu7x on-demand", "12.00", _AMERICAS),
    ("tpu7x flex-start", "6.00", _AMERICAS),
    ("tpu7x spot", "4.33", "us-central1"),
)
# USD an hour for one GPU, core or GiB: on demand in the Americas, and spot in us-central1.
# Spot is worked out from what whole machines cost there, which was 0.6 of on demand.
_GPU_PARTS = {
    "t4": ("0.35", None),
    "n1-core": ("0.031611", None),
    "n1-ram": ("0.004237", None),
    "l4": ("0.56004", "0.336"),
    "g2-core": ("0.024988", "0.01499"),
    "g2-ram": ("0.002927", "0.001756"),
    "a100": ("2.933908", "1.7603"),
    "a100-80gb": ("3.92808", "2.3568"),
    "a2-core": ("0.031611", "0.01897"),
    "a2-ram": ("0.004237", "0.002542"),
    "h100": ("9.796551", "5.878"),
    "a3-core": ("0.025498", "0.0153"),
    "a3-ram": ("0.00222", "0.001332"),
    "h100-mega": ("10.344276", "6.2066"),
    "a3plus-core": ("0.026924", "0.01615"),
    "a3plus-ram": ("0.002344", "0.001406"),
    "b200": ("16.11", "4.9542"),
}
_GPU_PRICES = (
    *((f"{part} on-demand", usd, _AMERICAS) for part, (usd, _) in _GPU_PARTS.items()),
    *((f"{part} spot", usd, "us-central1") for part, (_, usd) in _GPU_PARTS.items() if usd),
)

RATES: Rates = {
    f"{product} {region}": Decimal(usd)
    for product, usd, regions in (*_PRICES, *_GPU_PRICES)
    for region in regions.split()
}

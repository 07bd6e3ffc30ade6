"""Read the hourly SKUs of the Cloud Billing catalogue. It blocks, and is slow to import."""

from collections.abc import Iterator
from decimal import Decimal

from google.cloud import billing_v1

from tpudeck.cloud import failures
from tpudeck.cloud.rest import READ_RETRY, Rest
from tpudeck.cloud.skus import Sku

# GPU VMs, and v5e and later, are sold under Compute Engine; v2 to v4 under Cloud TPU.
_SERVICES = ("6F81-5844-456A", "E000-3F24-B8AA")


def hourly_skus() -> Iterator[Sku]:
    with failures.explained("read prices", "cloudbilling"):
        client = billing_v1.CloudCatalogClient(**Rest().client_options("cloudbilling"))
        for service in _SERVICES:
            request = {"parent": f"services/{service}", "currency_code": "USD", "page_size": 5000}
            for page in client.list_skus(request, retry=READ_RETRY, timeout=60.0).pages:
                # The raw messages, since wrapping tens of thousands of them takes seconds.
                for sku in billing_v1.ListSkusResponse.pb(page).skus:
                    if not sku.pricing_info:
                        continue
                    expression = sku.pricing_info[-1].pricing_expression
                    if expression.usage_unit in ("h", "GiBy.h") and expression.tiered_rates:
                        price = expression.tiered_rates[-1].unit_price
                        usd = price.units + Decimal(price.nanos) / 10**9
                        yield Sku(sku.description, tuple(sku.service_regions), usd)

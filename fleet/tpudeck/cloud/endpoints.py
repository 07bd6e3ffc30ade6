"""Where the APIs that are called as plain REST are, given gcloud's overrides."""

import re

from tpudeck.config.settings import gcloud_property

_VERSIONS = {"compute": "compute/v1", "oauth2": "oauth2/v2", "storage": "storage/v1", "tpu": "v2"}


def root(service: str) -> str:
    """Return a service's URL without a version."""
    override = gcloud_property("api_endpoint_overrides", service)
    url = override or f"https://{'www' if service == 'oauth2' else service}.googleapis.com"
    return re.sub(rf"(/{service})?/v\d$", "", url.rstrip("/"))


def endpoint(service: str) -> str:
    """Return a service's URL, with its usual version unless another follows, as in `logging/v2`."""
    service, _, version = service.partition("/")
    return f"{root(service)}/{version or _VERSIONS.get(service, 'v1')}"


def storage_endpoint() -> str:
    return root("storage")

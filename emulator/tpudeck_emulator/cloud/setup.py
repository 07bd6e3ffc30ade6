"""How a project's administrator has set it up. As it starts, nothing stands in the way."""

from dataclasses import dataclass, field

AMPLE = 1_000_000  # more than the largest crowd uses
APIS = tuple(
    f"{name}.googleapis.com"
    for name in (
        "cloudbilling",
        "cloudresourcemanager",
        "compute",
        "iap",
        "logging",
        "oslogin",
        "secretmanager",
        "serviceusage",
        "storage",
        "tpu",
    )
)
# What quota metrics call each generation. The names of v2's and v3's are not known.
TPU_METRICS = {"v4": "v4", "v5litepod": "v5s-litepod", "v5p": "v5p", "v6e": "v6e"}


@dataclass
class Setup:
    disabled_apis: set[str] = field(default_factory=set)
    denied: frozenset[str] = frozenset()  # permissions that the user lacks
    address_limit: int = AMPLE  # in each region
    tpu_limits: dict[tuple[str, bool], int] = field(default_factory=dict)  # by generation and spot
    nat_regions: set[str] = field(default_factory=set)
    private_access_regions: set[str] = field(default_factory=set)

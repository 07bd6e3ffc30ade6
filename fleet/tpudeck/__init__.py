"""Browse, create and delete Google Cloud TPU slices, and keep training runs going on them.

Each name is loaded at its first use, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tpudeck.blocking.gce import GCE
    from tpudeck.blocking.storage import GCS, SecretManager
    from tpudeck.blocking.tpu import TPU
    from tpudeck.config.settings import Settings
    from tpudeck.errors import (
        AuthError,
        Cancelled,
        CloudError,
        CloudUnavailable,
        Conflict,
        Exists,
        HostError,
        InvalidInput,
        NoCapacity,
        NotFound,
        QuotaExceeded,
        RateLimited,
        RunFailed,
        TooSoon,
        TpudeckError,
        ZoneRefused,
    )
    from tpudeck.fleet import Fleet
    from tpudeck.limits.regions import CrossRegion
    from tpudeck.logs.folder import diagnose_folder
    from tpudeck.model.runs import RunSpec
    from tpudeck.model.slices import Slice, SliceSpec
    from tpudeck.model.spend import Amount, Cost, CostItem, Line, Offer, Quote, RunCost, Statement
    from tpudeck.model.views import (
        Answer,
        Attention,
        Chip,
        HistoryEntry,
        LogLine,
        Metric,
        RunView,
        SliceView,
        Snapshot,
        Why,
        WorkerView,
    )
    from tpudeck.model.workloads import Workload, WorkloadSpec

__all__ = [
    "GCE",
    "GCS",
    "TPU",
    "Amount",
    "Answer",
    "Attention",
    "AuthError",
    "Cancelled",
    "Chip",
    "CloudError",
    "CloudUnavailable",
    "Conflict",
    "Cost",
    "CostItem",
    "CrossRegion",
    "Exists",
    "Fleet",
    "HistoryEntry",
    "HostError",
    "InvalidInput",
    "Line",
    "LogLine",
    "Metric",
    "NoCapacity",
    "NotFound",
    "Offer",
    "QuotaExceeded",
    "Quote",
    "RateLimited",
    "RunCost",
    "RunFailed",
    "RunSpec",
    "RunView",
    "SecretManager",
    "Settings",
    "Slice",
    "SliceSpec",
    "SliceView",
    "Snapshot",
    "Statement",
    "TooSoon",
    "TpudeckError",
    "Why",
    "WorkerView",
    "Workload",
    "WorkloadSpec",
    "ZoneRefused",
    "diagnose_folder",
]

_HOMES = (
    "errors",
    "model.slices",
    "model.runs",
    "model.spend",
    "model.views",
    "model.workloads",
    "config.settings",
    "logs.folder",
    "fleet",
    "limits.regions",
    "blocking.storage",
    "blocking.tpu",
    "blocking.gce",
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"tpudeck.{home}"), name, None):
            globals()[name] = found
            return found
    raise AttributeError(f"module 'tpudeck' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""A run's guards, in the form that its hosts are given."""

from tpudeck.cloud.compute import paths
from tpudeck.cloud.endpoints import endpoint
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.runs import Budget
from tpudeck.model.slices import Slice
from tpudeck_agent.protocol.wire import CAP_GRACE, SliceLimits


def guard_for(
    slice: Slice, spec: RunSpec, allowance: Budget | None, spent: float | None = None
) -> SliceLimits | None:
    if not (allowance or spec.has_limits):
        return None
    return SliceLimits(
        project=slice.ref.project,
        name=slice.ref.name,
        tpu_api=endpoint("tpu").removesuffix("/v2"),
        iam_api=endpoint("cloudresourcemanager").removesuffix("/v1"),
        budget=allowance.budget if allowance else None,
        spent=spent or 0.0,
        rates=allowance.rates if allowance else {},
        grace=CAP_GRACE,
        teardown=spec.teardown,
        idle=spec.idle_timeout,
        collect=spec.collect,
        slices=slice.count,
        compute_api=endpoint("compute") if slice.ref.provider == paths.SOURCE else "",
    )

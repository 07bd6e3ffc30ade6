"""Quotas: what every provider's check needs, and a region's limit on addresses."""

import math
from typing import NamedTuple

from tpudeck.cloud.session import Session
from tpudeck.model.checks import Check

ADDRESSES = "address quota"


class Quota(NamedTuple):
    used: int
    limit: int  # -1 is no limit

    @property
    def left(self) -> float:
        return self.limit - self.used if self.limit >= 0 else math.inf


def ask_for_more(project: str) -> str:
    return f"https://console.cloud.google.com/iam-admin/quotas?project={project}"


async def read(session: Session, project: str, region: str | None = None) -> dict[str, Quota]:
    """Return Compute Engine's quotas by metric, for a region or else for the whole project."""
    path = f"projects/{project}/regions/{region}" if region else f"projects/{project}"
    found = await session.get(f"read the quotas of {region or project}", "compute", path) or {}
    return {
        quota["metric"]: Quota(int(quota.get("usage", 0)), int(quota.get("limit", 0)))
        for quota in found.get("quotas", ())
    }


async def addresses(session: Session, project: str, region: str, hosts: int) -> Check:
    quota = (await read(session, project, region)).get("IN_USE_ADDRESSES")
    if quota is None:
        return Check(ADDRESSES, None, f"{region} does not tell its limit on external addresses.")
    detail = f"{quota.used} of the {quota.limit} external addresses allowed in {region} are in use"
    if hosts <= quota.left:
        return Check(ADDRESSES, True, f"{detail}.")
    return Check(
        ADDRESSES,
        False,
        f"{detail}, and this needs {hosts} more, one for each host.",
        "Add --internal-ips to `tpudeck up`, or ask for more IN_USE_ADDRESSES at"
        f" {ask_for_more(project)}",
    )

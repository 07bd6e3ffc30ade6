"""A region's limits, which hold whichever provider makes the hosts."""

from tpudeck.cloud.session import Apis, Json
from tpudeck.model.checks import Check

ADDRESSES = "address quota"


def ask_for_more(project: str) -> str:
    return f"https://console.cloud.google.com/iam-admin/quotas?project={project}"


async def of_region(apis: Apis, project: str, region: str) -> dict[str, Json]:
    path = f"projects/{project}/regions/{region}"
    found = await apis.get(f"read the quotas of {region}", "compute", path) or {}
    return {quota["metric"]: quota for quota in found.get("quotas", ())}


async def addresses(apis: Apis, project: str, region: str, hosts: int) -> Check:
    quota = (await of_region(apis, project, region)).get("IN_USE_ADDRESSES")
    if quota is None:
        return Check(ADDRESSES, None, f"{region} does not tell its limit on external addresses.")
    limit, used = int(quota.get("limit", 0)), int(quota.get("usage", 0))
    detail = f"{used} of the {limit} external addresses allowed in {region} are in use"
    if limit < 0 or used + hosts <= limit:
        return Check(ADDRESSES, True, f"{detail}.")
    return Check(
        ADDRESSES,
        False,
        f"{detail}, and this needs {hosts} more, one for each host.",
        "Add --internal-ips to `tpudeck up`, or ask for more IN_USE_ADDRESSES at"
        f" {ask_for_more(project)}",
    )

"""`preflight` reads the quota that Google will count a slice against."""

import pytest

from tpudeck import QuotaExceeded, SliceSpec


async def quota(fleet, accelerator, zone):
    checks = await fleet.project.preflight(None, accelerator, zone)
    return next(check for check in checks if check.name == "TPU quota")


async def test_v5e_of_one_host_has_a_quota_of_its_own(lab, fleet):
    zone = "us-west4-a"
    for spot in (True, False):
        lab.emulator.set_tpu_quota("v5litepod", 16, spot=spot)
        lab.emulator.set_tpu_quota("v5litepod-serving", 4, spot=spot)
    await fleet.up(SliceSpec("small", "v5e-1", (zone,)))

    refused = await quota(fleet, "v5e-8", zone)
    assert refused.ok is False and "1 of 4 spot" in refused.detail
    assert "tpu-v5s-litepod-serving" in refused.detail and "dead slices" not in refused.fix
    with pytest.raises(QuotaExceeded):
        await fleet.up(SliceSpec("eight", "v5e-8", (zone,)))
    larger = await quota(fleet, "v5e-16", zone)
    assert larger.ok and "0 of 16 spot" in larger.detail
    assert (await quota(fleet, "v4-8", "us-central2-b")).ok


async def test_a_regions_limit_counts_the_slices_of_all_its_zones(lab, fleet):
    for spot in (True, False):
        lab.emulator.set_tpu_quota("v6e", 4, spot=spot)
        lab.emulator.set_tpu_quota("v6e", 6 if spot else 0, spot=spot, regional=True)
    await fleet.up(SliceSpec("first", "v6e-4", ("us-east5-a",)))
    refused = await quota(fleet, "v6e-4", "us-east5-b")
    assert refused.ok is False and "4 of 6 spot in us-east5," in refused.detail
    with pytest.raises(QuotaExceeded, match="in region us-east5"):
        await fleet.up(SliceSpec("second", "v6e-4", ("us-east5-b",)))
    assert (await quota(fleet, "v6e-1", "us-east5-b")).ok

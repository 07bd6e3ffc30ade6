"""What stands between a project and its first run, found before anything is paid for."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from tests.library.values import SLICE
from tests.support.lab import ZONE
from tpudeck import InvalidInput, QuotaExceeded, SliceSpec
from tpudeck.api import preflight
from tpudeck.cloud.session import Session
from tpudeck.cloud.tpu import requirements
from tpudeck.model import accelerators

REGION = "us-central2"


async def checked(services, *arguments, **options):
    return {each.name: each for each in await preflight.check(services, *arguments, **options)}


async def test_preflight_passes_a_good_project_and_gives_the_fix_for_each_fault(lab, services):
    asked = {"accelerator": "V4-32", "zone": ZONE, "bucket": "gs://emulated-bucket"}
    good = await checked(services, **asked)
    assert [name for name, each in good.items() if not each.ok] == ["bucket for hosts"]
    assert good["credentials"].detail.startswith("user@example.com")
    assert not services.settings.ssh_key.parent.exists()

    lab.emulator.set_api("secretmanager.googleapis.com", enabled=False)
    lab.emulator.deny("tpu.nodes.create", "storage.objects.create")
    lab.emulator.set_address_quota(3)
    lab.emulator.set_tpu_quota("v4", 16, spot=True)
    lab.emulator.fault("firewalled", 300)
    bad = await checked(services, **asked)
    for name, ok, fix in [
        ("APIs", None, "gcloud services enable secretmanager.googleapis.com"),
        ("permissions", False, "--member=user:user@example.com --role=roles/tpu.admin"),
        ("TPU quota", None, "--on-demand"),
        ("address quota", False, "--internal-ips"),
        ("SSH", False, "Install gcloud"),
        ("bucket", False, "add-iam-policy-binding gs://emulated-bucket"),
    ]:
        assert (bad[name].ok, fix in bad[name].fix) == (ok, True), bad[name]

    lab.emulator.set_api("tpu.googleapis.com", enabled=False)
    lab.emulator.deny("compute.regions.get")
    worse = await checked(services, **{**asked, "bucket": "gs://nowhere"})
    assert (worse["APIs"].ok, worse["address quota"].ok) == (False, None)
    assert worse["bucket"].fix == f"gcloud storage buckets create gs://nowhere --location={REGION}"

    lab.emulator.fault("expired-token", 300)
    [login] = (await checked(services)).values()
    assert (login.name, login.ok, login.fix) == ("credentials", False, "gcloud auth login")


async def test_up_checks_addresses_and_the_way_out_before_it_queues(lab, fleet, services):
    lab.emulator.set_address_quota(3)
    with pytest.raises(QuotaExceeded, match=r"needs 4 more.*--internal-ips"):
        await fleet.up(SliceSpec("big", "v4-32", (ZONE,), queued=True))
    assert not lab.requests("POST", "queuedResources")

    said = []
    await fleet.up(SliceSpec("inner", "v4-16", (ZONE,), internal_ips=True), said.append)
    assert "no Cloud NAT" in said[0] and "gcloud compute routers nats create" in said[0]
    found = await checked(services, "inner")
    assert (found["outbound access"].ok, found["SSH"].ok) == (False, True)
    assert "by the route internal" in found["SSH"].detail

    lab.emulator.set_network(REGION, nat=True)
    services.settings.ssh_key.unlink()
    found = await checked(services, "inner")
    assert found["outbound access"].ok and "adds its key when" in found["SSH"].detail
    assert not lab.requests("PATCH") and not services.settings.ssh_key.exists()

    lab.emulator.deny("compute.regions.get")
    assert (await fleet.up(SliceSpec("small", "v4-8", (ZONE,)))).slice.state == "ready"


async def test_the_catalogue_says_what_is_offered_and_what_it_cannot_know(lab, fleet):
    assert "tpu-ubuntu2204-base" in await fleet.project.runtimes(ZONE)
    found = await fleet.project.availability("V4-8", ZONE)
    assert (found.offered, found.on_demand_usd_per_hour) == (True, Decimal("12.88"))
    assert "does not say what is free" in found.note
    elsewhere = await fleet.project.availability("v6e-8", ZONE)
    assert not elsewhere.offered and "us-east5-b" in elsewhere.note
    with pytest.raises(InvalidInput, match="Did you mean us-central2-b"):
        await fleet.project.runtimes("us-centrl2-b")

    assert lab.json("avail", "v4-8", "--zone", ZONE)["on_demand_usd_per_hour"] == 12.88
    printed = lab("preflight", "--project", "not-mine", expect=1).stdout
    assert printed.endswith("is not open to you.\n    gcloud projects list\n")


async def test_quota_counts_every_slice_of_a_multislice_and_flex_start_as_spot(lab):
    lab.emulator.set_tpu_quota("v6e", 63, spot=True)
    held = [replace(SLICE, count=2), replace(SLICE, pricing="flex-start")]
    wanted = accelerators.parse("v6e-16")
    check = await requirements.check(Session(), "emulated-project", SLICE.ref.zone, wanted, held)
    assert (check.ok, "48 of 63 spot" in check.detail) == (None, True)

"""Calls are counted against the quota project that the user has named, with any kind of login."""

import json
import os
from pathlib import Path

import pytest

from tests.support.lab import ZONE
from tpudeck import Fleet, SliceSpec
from tpudeck.cloud.session import Session
from tpudeck.config import login_source
from tpudeck.errors import AuthError

PAYER = "second-project"


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, None),
        ({"CLOUDSDK_BILLING_QUOTA_PROJECT": "ours"}, "ours"),
        ({"CLOUDSDK_BILLING_QUOTA_PROJECT": "LEGACY"}, None),
        ({"CLOUDSDK_BILLING_QUOTA_PROJECT": "CURRENT_PROJECT"}, "current"),
        ({"CLOUDSDK_BILLING_QUOTA_PROJECT": "ours", "GOOGLE_CLOUD_QUOTA_PROJECT": "this"}, "this"),
    ],
)
def test_which_setting_names_it(variables, wanted, monkeypatch, tmp_path):
    common = {"CLOUDSDK_CONFIG": str(tmp_path), "CLOUDSDK_CORE_PROJECT": "current"}
    for name, value in (common | variables).items():
        monkeypatch.setenv(name, value)
    assert login_source.quota_project() == wanted


async def test_gclouds_setting_reaches_every_call_and_refusals_name_it(lab, monkeypatch):
    lab.emulator.add_project(PAYER)
    monkeypatch.setenv("CLOUDSDK_BILLING_QUOTA_PROJECT", PAYER)
    async with Fleet() as fleet:
        await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    calls = [call for call in lab.emulator.traffic() if call["caller"] == "user"]
    assert {call["quota_project"] for call in calls} == {PAYER}

    lab.emulator.set_api("cloudbilling.googleapis.com", enabled=False, project=PAYER)
    with pytest.raises(AuthError, match=r"enable cloudbilling.googleapis.com --project \d+"):
        await Session().get("read prices", "cloudbilling/v1", "services/6F81-5844-456A/skus")
    lab.emulator.deny("serviceusage.services.use", project=PAYER)
    with pytest.raises(AuthError, match=f"quota project, {PAYER}.*serviceUsageConsumer"):
        await Session().get("look", "compute", "projects/emulated-project")


async def test_default_credentials_keep_their_own(lab, monkeypatch):
    lab.emulator.add_project(PAYER)
    token = Path(os.environ["CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"]).read_text().strip()
    person = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused")
    person |= {"token": token, "expiry": "2999-01-01T00:00:00Z", "quota_project_id": PAYER}
    default = Path(os.environ["CLOUDSDK_CONFIG"]) / "application_default_credentials.json"
    default.parent.mkdir(exist_ok=True)
    default.write_text(json.dumps({"type": "authorized_user", **person}))
    monkeypatch.delenv("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE")
    monkeypatch.setenv("CLOUDSDK_BILLING_QUOTA_PROJECT", "another")
    await Session().get("look", "compute", "projects/emulated-project")
    assert lab.emulator.traffic()[-1]["quota_project"] == PAYER

"""A grant takes minutes to work."""

import pytest

from tests.faults.conftest import Box
from tests.support.lab import ZONE
from tpudeck import RunFailed, RunSpec, SliceSpec
from tpudeck.api import grant_check
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.runner import prepare
from tpudeck_agent.system import files
from tpudeck_emulator import answers


@pytest.fixture(autouse=True)
def slow_grants(monkeypatch):
    monkeypatch.setenv(answers.VARIABLE, "slow-grants")


async def test_a_run_waits_for_a_fresh_grant_and_fails_at_once_for_a_missing_one(lab, fleet):
    box, secrets = Box(lab, fleet), fleet.project.secrets
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    for name in ("FIRST", "SECOND"):
        await secrets.create(name, "a value to mask")
    with pytest.raises(RunFailed, match="secret grant FIRST"):
        await fleet.run("box", RunSpec('echo "has ${#FIRST}"', secrets=("FIRST",), recover=False))

    await secrets.grant("FIRST")
    await fleet.restart("box")
    assert (await fleet.wait("box")).state == "succeeded"

    await secrets.grant("SECOND")
    await fleet.run("box", RunSpec('echo "has ${#SECOND}"', secrets=("SECOND",), recover=False))
    assert (await fleet.wait("box")).state == "succeeded"
    texts = await box.texts()
    assert "has 15" in texts and sum("its grant to take effect" in text for text in texts) == 1


@pytest.mark.parametrize("stopped", [False, True])
def test_the_wait_ends_at_its_limit_or_when_the_job_is_stopped(stopped, monkeypatch, tmp_path):
    def denied(url, granted):
        raise prepare.NotInEffect("auth", "Denied", "stop", "Grant it.")

    monkeypatch.setattr(prepare, "_read", denied)
    monkeypatch.setattr(prepare, "_LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(prepare, "GRANT_SECONDS", 600 if stopped else 0.1)
    layout, job = Layout(str(tmp_path)), {"run_id": "1", "secrets": {"A": "url"}}
    files.write(layout.job, {"stop": {"reason": "asked"}} if stopped else {})
    with pytest.raises(prepare.Refusal) as raised:
        prepare.prepare(layout, job, False, lambda note: None)
    assert raised.value.args[0] == ("transient" if stopped else "auth")


async def test_bucket_create_returns_once_the_slice_can_write(lab, fleet):
    view = await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    await fleet.hosts.execute(view, "true")  # so that logging in takes none of the grant's delay
    await fleet.project.buckets.create_for(view.slice, "gs://results")
    await grant_check.until_writable(fleet.hosts, view, "results", (said := []).append)
    assert [line.split()[0] for line in said] == ["Waiting"]
    asked = [call for call in lab.emulator.traffic() if call["path"].endswith("testPermissions")]
    assert "permissions" not in asked[0]["response"] and asked[-1]["response"]["permissions"]

"""Secrets and buckets, and what a slice is let into."""

import copy
import dataclasses
import subprocess
import sys

import pytest
from google.api_core import exceptions

from tests.support.lab import ZONE
from tpudeck import CloudError, Conflict, InvalidInput, NotFound, SliceSpec
from tpudeck.cloud import iam
from tpudeck.cloud.buckets import Buckets
from tpudeck.cloud.session import Session
from tpudeck.services import Services

SECRETS = "projects/emulated-project/secrets"
TRAINER = "trainer@emulated-project.iam.gserviceaccount.com"


async def test_only_secrets_that_tpudeck_made_are_changed_or_shared(lab, services):
    session, secrets = Session(), services.secrets

    async def readers(name):
        policy = await session.get("look", "secretmanager", f"{SECRETS}/{name}:getIamPolicy")
        return [member for each in policy.get("bindings", ()) for member in each["members"]]

    theirs = {"replication": {"automatic": {}}}
    await session.send("store", "secretmanager", f"POST {SECRETS}", theirs, secretId="PAYROLL")
    await secrets.create("HF_TOKEN", "old")
    command = [sys.executable, "-m", "tpudeck_tui", "secret", "set", "HF_TOKEN"]
    subprocess.run(command, input="hf_é 1\r\n".encode(), check=True)
    assert await secrets.get("HF_TOKEN") == "hf_é 1"
    assert await secrets.list() == ["HF_TOKEN"]
    assert "hunter2" not in lab("secret", "set", "HF_TOKEN", "hunter2", expect=2).stderr

    await secrets.grant("HF_TOKEN", TRAINER)
    assert await secrets.grant_all() == await secrets.grant_all() == ["HF_TOKEN"]
    named, default = sorted(await readers("HF_TOKEN"), reverse=True)
    assert named.endswith(TRAINER) and default.endswith("-compute@developer.gserviceaccount.com")
    for change in secrets.grant, secrets.delete, lambda name: secrets.create(name, "mine"):
        with pytest.raises(Conflict, match="did not make the secret PAYROLL"):
            await change("PAYROLL")
    assert await secrets.exists("PAYROLL") and not await readers("PAYROLL")

    with pytest.raises(Conflict, match="--read-only"):
        await Services(dataclasses.replace(services.settings, read_only=True)).secrets.delete(
            "HF_TOKEN"
        )
    await secrets.delete("HF_TOKEN")
    with pytest.raises(NotFound, match="tpudeck secret set HF_TOKEN"):
        await secrets.get("HF_TOKEN")
    with pytest.raises(InvalidInput, match="is empty"):
        await secrets.create("HF_TOKEN", "")


async def test_a_bucket_is_made_beside_its_slice_and_only_whole_checkpoints_count(
    lab, fleet, services
):
    box = await fleet.up(SliceSpec("box", "v4-8", (ZONE,), service_account=TRAINER))
    buckets, said = Buckets(services.settings, Session()), []
    assert not await buckets.exists("gs://results")
    assert "is in us-central2" in lab("bucket", "create", "box", "gs://results").stderr
    await buckets.create_for(box.slice, "gs://results", said.append)
    assert said == [f"gs://results is in us-central2, and box can use it as {TRAINER}."]
    policy = await buckets.policy("gs://results")
    members = [m for each in policy["bindings"] for m in each["members"]]
    assert members.count(f"serviceAccount:{TRAINER}") == 2
    assert "projectViewer:emulated-project" in members

    folder = "gs://results/checkpoints/run 1"
    assert await buckets.newest_checkpoint(folder) is None
    names = ["100/commit_success.txt", "100/state", "200/state", "90/commit_success.txt"]
    for name in names:
        await buckets.write(f"{folder}/{name}", name.encode())
    assert await buckets.newest_checkpoint(folder) == 100
    assert await buckets.list(folder) == names
    assert await buckets.read(f"{folder}/200/state") == b"200/state"
    assert await buckets.exists(f"{folder}/200") and not await buckets.exists(f"{folder}/20")
    with pytest.raises(NotFound, match="tpudeck bucket create"):
        await buckets.newest_checkpoint("gs://misspelt/checkpoints")


async def test_a_new_bucket_has_no_public_objects_and_a_strangers_is_not_taken_over(lab, services):
    lab.emulator.add_project("strangers")
    session, buckets = Session(), Buckets(services.settings, Session())
    await session.send("create", "storage", "POST b", {"name": "taken"}, project="strangers")
    with pytest.raises(Conflict, match="taken outside emulated-project"):
        await buckets.create("gs://taken", "us-east5")
    await buckets.create("gs://ours", "us-east5")
    made = await session.get("look", "storage", "b/ours")
    assert made["iamConfiguration"]["uniformBucketLevelAccess"]["enabled"] is True


async def test_a_grant_keeps_others_conditions_and_an_edit_that_overtook_it():
    expiring = {"role": "reader", "members": ["user:guest"], "condition": {"expression": "soon"}}
    stored = {"etag": 1, "bindings": [expiring]}

    async def read():
        policy = copy.deepcopy(stored)
        if stored["etag"] == 1:
            stored.update(etag=2, bindings=[expiring, {"role": "writer", "members": ["user:bob"]}])
        return policy

    async def write(policy):
        if policy["etag"] != stored["etag"]:
            raise CloudError("the policy has changed") from exceptions.Aborted("stale etag")
        stored.update(policy)

    await iam.grant(read, write, ["reader"], TRAINER)
    assert stored["bindings"] == [
        expiring,
        {"role": "writer", "members": ["user:bob"]},
        {"role": "reader", "members": [f"serviceAccount:{TRAINER}"]},
    ]

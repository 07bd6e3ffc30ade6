"""Two people keep secrets in one project."""

import pytest

from tests.project.test_secrets_and_buckets import SECRETS
from tests.support import commands
from tpudeck import Conflict, Exists, SecretManager
from tpudeck.cloud.session import Session


@pytest.fixture
def become(lab, monkeypatch):
    def switch(name):
        monkeypatch.setenv("CLOUDSDK_CORE_ACCOUNT", f"{name}@example.com")
        return SecretManager()

    return switch


def set_secret(value, *flags):
    return commands.tpudeck("secret", "set", "HF_TOKEN", *flags, typed=value)


def test_a_colleagues_secret_is_replaced_deleted_or_shared_only_on_purpose(lab, become):
    ada = become("ada")
    ada.create("HF_TOKEN", "first")
    assert "has its new value" in set_secret("ada's").stderr

    bob = become("bob")
    refused = set_secret("bob's")
    assert refused.returncode == 1
    assert "stored by ada" in refused.stderr and "--yes" in refused.stderr
    with pytest.raises(Exists, match="stored by ada"):
        bob.create("HF_TOKEN", "bob's")
    with pytest.raises(Conflict, match="stored by ada"):
        bob.delete("HF_TOKEN")
    bob.create("HF_TOKEN", "ada's")  # the same value, so nothing is lost
    bob.create("BOBS", "bob's")
    assert bob.grant_tpu_access_all() == ["BOBS"]
    assert bob.get("HF_TOKEN") == "ada's"

    assert "stored by ada" in set_secret("bob's", "--yes").stderr
    assert bob.get("HF_TOKEN") == "bob's"
    bob.create("HF_TOKEN", "again", replace=True)
    assert bob.get("HF_TOKEN") == "again"
    assert "stored by ada" in lab("secret", "delete", "HF_TOKEN", "--yes").stderr
    assert bob.list() == ["BOBS"]


def test_two_logins_with_one_user_name_are_two_people(become, monkeypatch):
    become("ubuntu").create("HF_TOKEN", "hers")

    async def another(_):
        return "grace@example.org"

    monkeypatch.setattr(Session, "account", another)
    with pytest.raises(Exists):
        SecretManager().create("HF_TOKEN", "mine")


async def test_a_secret_that_names_no_owner_may_be_anyones_once_it_has_a_value(fleet):
    secrets = fleet.project.secrets
    unsigned = {"replication": {"automatic": {}}, "labels": {"tpudeck-secret": "true"}}
    await Session().send("store", "secretmanager", f"POST {SECRETS}", unsigned, secretId="HF_TOKEN")
    assert not await secrets.create("HF_TOKEN", "first")
    with pytest.raises(Exists, match="does not say who stored it"):
        await secrets.create("HF_TOKEN", "second")
    assert await secrets.get("HF_TOKEN") == "first"
    assert await secrets.grant_all() == ["HF_TOKEN"]

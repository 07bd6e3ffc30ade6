"""Under soft delete, Google bills a pruned checkpoint for another week."""

from google.api_core.exceptions import PreconditionFailed

from tests.support.lab import ZONE
from tpudeck import CloudError, SliceSpec
from tpudeck.cloud.session import Session


async def test_a_new_bucket_has_none_and_one_that_has_it_is_pointed_out(lab, fleet, monkeypatch):
    slice = (await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))).slice

    async def warnings_for(bucket):
        await fleet.project.buckets.create_for(slice, bucket, (said := []).append)
        return [line for line in said if line.startswith("Warning")]

    assert await warnings_for("gs://fresh") == []
    made = await Session().get("look", "storage", "b/fresh")
    assert made["softDeletePolicy"]["retentionDurationSeconds"] == "0"
    (warning,) = await warnings_for("gs://emulated-bucket")
    assert "7 more days" in warning and warning.endswith("--clear-soft-delete")

    send = Session.send

    async def under_a_policy(self, doing, service, request, body=None, **query):
        if "softDeletePolicy" in (body or {}):
            raise CloudError("It violates a constraint.") from PreconditionFailed("")
        return await send(self, doing, service, request, body, **query)

    monkeypatch.setattr(Session, "send", under_a_policy)
    assert len(await warnings_for("gs://governed")) == 1

"""Getting a key accepted: in metadata beside other people's, or through OS Login."""

import asyncio
import dataclasses

import pytest
from msgspec.structs import replace

from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import AuthError, Fleet, RunSpec, SliceSpec
from tpudeck.api import preflight

POSIX = "user_example_com"


async def whoami(fleet, target):
    [answer] = await fleet.hosts.execute(target, "echo $USER")
    return answer.output.strip() or answer.error


async def test_people_who_add_their_keys_at_once_all_get_in(lab, fleet, tmp_path):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))

    async def visit(user):
        async with Fleet(
            dataclasses.replace(fleet.settings, home=tmp_path / user, ssh_user=user)
        ) as theirs:
            return await whoami(theirs, "box")

    assert await asyncio.gather(*map(visit, ("ada", "bo", "cy"))) == ["ada", "bo", "cy"]
    keys = (await fleet.status("box", prices=False)).slice.metadata["ssh-keys"].splitlines()
    assert {line.partition(":")[0] for line in keys} == {"ada", "bo", "cy", fleet.settings.ssh_user}


async def test_when_a_project_turns_os_login_on_a_look_changes_nothing_and_an_action_gets_in(
    lab, fleet
):
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    lab.emulator.set_project_metadata({"enable-oslogin": "TRUE"})
    await fleet.status("box", prices=False)
    checks = await preflight.check(fleet._services, "box")
    assert "refused the key" in next(each.detail for each in checks if each.name == "SSH")
    assert "importSshPublicKey" not in str(lab.emulator.traffic())

    async with Fleet() as later:
        assert await whoami(later, "box") == POSIX
        assert f"User {POSIX}\n" in (await later.hosts.ssh_config(["box"], ["tpudeck"]))["box"]
    assert not lab.requests("PATCH")


async def test_under_os_login_a_queued_slice_starts_its_run_as_the_posix_user(lab, fleet):
    lab.emulator.set_project_metadata({"enable-oslogin": "true"})
    bucket, spec = "gs://emulated-bucket", SliceSpec("box", "v4-8", (ZONE,), queued=True)
    lab.emulator.set_api("oslogin.googleapis.com", enabled=False)
    with pytest.raises(AuthError, match=r"gcloud services enable oslogin\.googleapis\.com"):
        await fleet.up(spec)
    lab.emulator.set_api("oslogin.googleapis.com", enabled=True)

    lab.emulator.fault("stockout", 300)
    box = await fleet.up(replace(spec, bucket=bucket))
    assert "ssh-keys" not in box.slice.metadata
    await fleet.run("box", RunSpec('echo $USER > "$BUCKET_MOUNT/owner"; sleep 300', bucket=bucket))
    lab.stop_keeper()  # so that only the startup script can start it
    lab.emulator.fault("stockout", 0)
    owner = lab.bucket / "owner"
    await eventually(lambda: owner.exists() and owner.read_text(), "the run", 120)
    assert owner.read_text() == f"{POSIX}\n"

    async def is_seen():
        return (await fleet.status("box", prices=False)).workers[0].reachable

    await eventually(is_seen, "its agent to be reached as that user")

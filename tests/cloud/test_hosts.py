"""What Google's images do on a host: upgrades, OS Login and the startup script."""

import io
import json
import subprocess
import urllib.request

import pytest

from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import eventually, until
from tpudeck import RunSpec, SliceSpec
from tpudeck_agent.standalone import os_login
from tpudeck_emulator import answers

BUCKET = "gs://emulated-bucket"


async def test_an_upgrade_restarts_other_services_and_leaves_the_run_alone(lab, fleet):
    unit = "[Service]\nExecStart=/bin/sleep 600"
    setup = (
        f"echo '{unit}' | sudo tee /etc/systemd/system/other.service; sudo systemctl start other"
        "; pid() { systemctl show -p MainPID other; }; was=$(pid); sudo apt-get -y upgrade"
        '; [ "$(pid)" != "$was" ] && echo set up >> "$BUCKET_MOUNT/setups"'
    )
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    await fleet.run("box", RunSpec(STEPPER, setup=setup))
    before = await fleet.status("box", prices=False)
    (upgrade,) = await fleet.hosts.execute("box", "sudo apt-get -y upgrade")
    after = await fleet.status("box", prices=False)
    assert upgrade.status == 0 and (lab.bucket / "setups").read_text() == "set up\n"
    assert (after.run.attempt, after.run.state) == (1, "running")
    assert after.workers[0].pid == before.workers[0].pid


@pytest.fixture(params=["os-login,metadata-503", "os-login,early-sudo"])
def under_os_login(request, monkeypatch):
    monkeypatch.setenv(answers.VARIABLE, request.param)


async def test_under_os_login_a_new_host_starts_its_run_before_any_login(
    under_os_login, lab, fleet
):
    lab.emulator.fault("stockout", 300)
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), queued=True, bucket=BUCKET))
    await fleet.run("box", RunSpec(f'touch "$BUCKET_MOUNT/began"; {STEPPER}', bucket=BUCKET))
    lab.stop_keeper()
    lab.emulator.fault("stockout", 0)
    until((lab.bucket / "began").exists, "the run to start", 60)


@pytest.mark.parametrize("is_admin", [True, False])
def test_only_a_user_whom_os_login_calls_an_administrator_gets_sudo(is_admin, monkeypatch):
    def answer(_, request, *__):
        admin = request.full_url.endswith("authorize?email=ada%40example.org&policy=adminLogin")
        reply = {"loginProfiles": [{"name": "ada@example.org"}], "success": admin and is_admin}
        return io.BytesIO(json.dumps(reply).encode())

    given = []
    monkeypatch.setattr(urllib.request.OpenerDirector, "open", answer)
    monkeypatch.setattr(subprocess, "run", lambda _, **options: given.append(options.get("input")))
    os_login.main("ada_example_org")
    assert [rule for rule in given if rule] == (
        ["ada_example_org ALL=(ALL) NOPASSWD: ALL\n"] if is_admin else []
    )


async def test_the_startup_script_ends_while_its_hosts_wait_for_a_run(lab, fleet):
    async def has_ended():
        return "startup-script exit status 0" in lab.agents_said()

    await fleet.up(SliceSpec("box", "v4-8", (ZONE,), bucket=BUCKET))
    await eventually(has_ended, "the script to end", 30)

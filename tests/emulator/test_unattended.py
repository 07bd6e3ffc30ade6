"""A slice sets itself up and calls Google's APIs, with nobody logged in."""

from tests.emulator.user import State, finish, is_running, lines_of, short_name

SET_UP = """#!/bin/bash
set -e
echo "booting as $USER"
apt-get install -y tmux
systemctl daemon-reload
sudo -n -H -u ada python3 - <<'END'
import os, subprocess
unit = "[Service]\\nUser=ada\\nExecStart=/bin/sleep 600\\n"
subprocess.run(["sudo", "tee", "/etc/systemd/system/job.service"], input=unit.encode(), check=True)
subprocess.run(["sudo", "systemctl", "start", "job"], check=True)
with open(os.environ["BUCKET_MOUNT"] + "/set-up", "a") as record:
    print(os.environ["USER"], os.environ["HOME"], file=record)
END
until [ -e "$BUCKET_MOUNT/go on" ]; do sleep 0.05; done
exit 3
"""
GET_TOKEN = """
from google.auth import compute_engine
from google.auth.transport.requests import Request
credentials = compute_engine.Credentials()
credentials.refresh(Request())
print(credentials.service_account_email, credentials.token)
"""


async def test_a_startup_script_runs_on_every_host_at_every_boot(user):
    metadata = {"ssh-keys": user.key_line("ada"), "startup-script": SET_UP}
    node = user.create(accelerator="v5p-16", zone="us-east5-a", metadata=metadata)
    assert node.state == State.READY  # although the script cannot end yet
    records = await lines_of(user.emulator.bucket / "set-up", 2)
    assert len(set(records)) == 2 and all(record.startswith("ada ") for record in records)

    (user.emulator.bucket / "go on").touch()
    async with user.ssh(node) as shell:
        log = (await shell.home()).parents[1] / "var/log/startup-script.log"
        lines = await lines_of(log, 6)
        assert (lines[0], lines[-1]) == ("booting as root", "startup-script exit status 3")
        assert is_running(int(await shell.show("job", "MainPID")))

    user.emulator.reboot(short_name(node), worker=0)
    assert (await lines_of(log, 12)).count("booting as root") == 2


async def test_a_hosts_token_outlasts_the_users_but_not_the_host(user, fault):
    node = user.create()
    async with user.ssh(node) as shell:
        email, token = (await shell.output("python3 -", input=GET_TOKEN)).split()
    assert email == node.service_account.email

    def as_host():
        headers = {"Authorization": f"Bearer {token}"}
        return user.http("GET", f"{user.location()}/nodes", headers=headers).status_code

    fault("expired-token")
    assert (user.http("GET", node.name).status_code, as_host()) == (401, 200)
    users_call, hosts_call = user.emulator.traffic()[-2:]
    assert users_call["caller"] == "user" and hosts_call["caller"].endswith("-w-0")
    assert users_call["time"] < hosts_call["time"]

    fault("expired-token", 0)
    finish(user.tpu.delete_node(name=node.name))
    assert as_host() == 401

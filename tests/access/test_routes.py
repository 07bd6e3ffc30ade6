"""The ways to a worker whose port 22 is not open to this machine."""

import dataclasses
import json

import pytest

from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import Fleet, HostError, InvalidInput, Settings, SliceSpec
from tpudeck.cloud.tpu.api import TpuApi
from tpudeck.hosts import sockets


@pytest.fixture
def gcloud_calls(lab, tmp_path, monkeypatch):
    calls = lab.emulator.install_gcloud(tmp_path / "bin")
    monkeypatch.setenv("TPUDECK_IAP_GCLOUD", str(tmp_path / "bin" / "gcloud"))
    return lambda: [json.loads(line) for line in calls.read_text().splitlines()]


async def test_behind_a_firewall_one_iap_tunnel_serves_the_slice(lab, fleet, gcloud_calls):
    box = await fleet.up(SliceSpec("box", "v4-32", (ZONE,)))
    lab.emulator.fault("firewalled", 300)
    [answer] = await fleet.hosts.execute(box, "echo in")
    assert (answer.workers, answer.output) == ((0, 1, 2, 3), "in\n")
    [call] = gcloud_calls()
    assert call[-2:] == ["--project=emulated-project", f"--zone={ZONE}"]

    pool, slice = await fleet.hosts.enter(box)
    gateway = int(call[2].rpartition("-")[2])
    passenger = await pool.connection(slice, other := (gateway + 1) % 4)
    (await pool.connection(slice, gateway)).abort()
    await eventually(passenger.is_closed, "the tunnel to take its passengers with it")
    assert (await pool.run(slice, other, "echo back")).stdout == b"back\n"
    assert [each[2][-1] for each in gcloud_calls()] == [str(gateway), str(other)]

    lab.emulator.deny("iap.tunnelInstances.accessViaIAP")
    async with Fleet(dataclasses.replace(fleet.settings, ssh_route="iap")) as denied:
        answers = await denied.hosts.execute(box, "true")
    assert all("--role=roles/iap.tunnelResourceAccessor" in each.error for each in answers)
    assert len(gcloud_calls()) == 3


async def test_each_failure_to_connect_names_its_cause(lab, fleet, monkeypatch):
    async def none(*_):
        return []

    outer = await fleet.up(SliceSpec("outer", "v4-8", (ZONE,)))
    inner = await fleet.up(SliceSpec("inner", "v4-8", (ZONE,), internal_ips=True))
    # A private address could be anyone's, so it is not trusted on sight unless the user says so.
    monkeypatch.setattr(TpuApi, "host_keys", none)
    with pytest.raises(HostError, match='set ssh_route = "internal"'):
        await fleet.hosts.enter(inner)
    async with Fleet(dataclasses.replace(fleet.settings, ssh_route="external")) as strict:
        with pytest.raises(HostError, match="It has no external address"):
            await strict.hosts.enter(inner)

    lab.emulator.fault("firewalled", 300)
    monkeypatch.setattr(sockets, "DIAL_SECONDS", 0.2)
    with pytest.raises(HostError, match=r"nothing answered.*gcloud compute firewall-rules create"):
        await fleet.hosts.enter(outer)


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ('ssh_route = "ipa"', "Did you mean iap"),
        ('ssh_route = "bastion"', "must end with a host"),
        ('ssh_bastion = "gate -v"', "must end with a host"),
        ('ssh_login = "keys"', "auto, metadata, oslogin"),
    ],
)
def test_a_mistaken_setting_says_what_it_can_be(written, complaint, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    (tmp_path / "settings.toml").write_text(written)
    with pytest.raises(InvalidInput, match=complaint):
        Settings.load()


async def test_a_new_slice_is_waited_for_until_its_sshd_is_up(fleet, monkeypatch):
    async def booting(address, port):
        if not said:
            raise ConnectionRefusedError
        return await dial(address, port)

    dial, said = sockets.dial, []
    box = await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    monkeypatch.setattr(sockets, "dial", booting)
    await fleet.hosts.enter(box, said.append)
    assert said == ["Waiting for box to accept SSH."]

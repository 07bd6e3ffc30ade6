"""What every provider must do. A new one adds a line to SUPPLIES."""

import contextlib

import msgspec
import pytest

from tests.support.kube.fixtures import kube  # noqa: F401
from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import CloudError, Conflict, Fleet, NotFound, SliceSpec
from tpudeck.cloud import rest
from tpudeck.cloud.polling import poll
from tpudeck.cloud.provider import HostProvider
from tpudeck.cloud.providers import Providers
from tpudeck.model.slices import Slice


class Created:
    """Machines, which another tpudeck makes."""

    def __init__(self, accelerator, zone, **more):
        self._spec = SliceSpec("box", accelerator, (zone,), **more)

    def begin(self, request):
        self._emulator = request.getfixturevalue("lab").emulator

    async def make(self):
        async with Fleet() as other:
            await other.up(self._spec)

    async def replace(self):
        async with Fleet() as other:
            await other.down("box")
        await self.make()

    @contextlib.contextmanager
    def outage(self):
        self._emulator.fault("api-errors", 300)
        yield
        self._emulator.fault("api-errors", 0)

    def leftovers(self):
        return self._emulator.compute_resources()


class Submitted:
    """A JobSet, which xpk submits."""

    def begin(self, request):
        self._kube = request.getfixturevalue("kube")

    async def make(self):
        self._kube.appear("box")
        self._kube.admit("box")

    async def replace(self):
        self._kube.replace("box")

    def outage(self):
        return self._kube.relay.stalled()

    def leftovers(self):
        return self._kube.call("GET", "/api/v1/pods")["items"]


SUPPLIES = [
    pytest.param("tpu", Created("v4-16", ZONE), "v4-16", 2, id="node"),
    pytest.param("tpu", Created("v4-8", ZONE, slices=2), "2xv4-8", 2, id="multislice"),
    pytest.param("compute", Created("a100", "us-central1-a"), "a2-highgpu-1g", 1, id="vm"),
    pytest.param("compute", Created("tpu7x-16", "us-central1-c"), "tpu7x-16", 2, id="group"),
    pytest.param("gke", Submitted(), "v5litepod-16", 4, id="jobset"),
]


def test_every_provider_is_held_to_it():
    assert {each.values[0] for each in SUPPLIES} == {provider.name for provider in Providers()}


@pytest.mark.parametrize(("name", "supply", "hardware", "hosts"), SUPPLIES)
async def test_a_slices_life(name, supply, hardware, hosts, begun, fleet, monkeypatch):
    providers, project = Providers(), fleet.settings.project
    (provider,) = (each for each in providers if each.name == name)
    assert (await provider.list_slices(project)).slices == ()

    # A listing and a look agree, and what they give can be stored, priced and described.
    await supply.make()
    (slice,) = (await provider.list_slices(project)).slices
    assert (slice.provider, slice.ref.provider, slice.ref.name) == (name, name, "box")
    assert (slice.state, slice.hardware, slice.hosts) == ("ready", hardware, hosts)
    assert await provider.get(slice.ref) == slice
    assert msgspec.json.decode(msgspec.json.encode(slice), type=Slice) == slice
    assert await provider.describe(slice)
    await provider.check_zone(project, slice.ref.zone)
    chosen = await fleet.status("box")
    assert chosen.slice == slice and chosen.usd_per_hour > 0

    # Either its workers can be reached, with keys that it vouches for, or it says why not.
    if isinstance(provider, HostProvider):
        assert len(set(slice.peers)) == hosts
        assert len({await provider.vm_name(slice, worker) for worker in range(hosts)}) == hosts
        (answer,) = await fleet.hosts.execute(chosen, "echo here")
        assert (answer.output, len(answer.workers)) == ("here\n", hosts)
        assert await provider.host_keys(slice, hosts - 1)
    else:
        with pytest.raises(Conflict) as refusal:
            await fleet.hosts.execute(chosen, "echo here")
        assert str(refusal.value) == slice.unable["ssh"]

    # Silence is never absence.
    with supply.outage(), monkeypatch.context() as patch:
        patch.setattr(rest, "READ_RETRY", lambda call: call)
        with contextlib.suppress(CloudError):
            listing = await provider.list_slices(project)
            assert not listing.speaks_for(slice.ref.zone, slice.ref.source)

    # A namesake is another incarnation, and is safe from a decision about the first.
    await supply.replace()
    successor = await provider.get(slice.ref)
    assert successor.incarnation != slice.incarnation
    with pytest.raises((Conflict, NotFound)):
        await fleet.down(chosen)
    assert (await provider.get(slice.ref)).state == "ready"

    # A deletion leaves nothing, and a second one finds that out.
    operation = await provider.delete(successor)
    await poll(lambda: provider.finished(operation))
    assert await provider.get(slice.ref) is None
    assert (await provider.list_slices(project)).slices == ()
    assert await provider.delete(successor) is None
    await eventually(lambda: not supply.leftovers(), "all its parts to go")
    await providers.close()


@pytest.fixture
def begun(supply, request):
    supply.begin(request)

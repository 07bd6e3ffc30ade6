"""A worker is trusted only with the key that belongs to it."""

import pytest
from msgspec.structs import replace

from tests.support.lab import ZONE
from tpudeck import HostError, SliceSpec
from tpudeck.services import Services


@pytest.fixture
async def ready(fleet):
    slice = (await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))).slice
    services = Services(fleet.settings)
    yield services, (await services.workers()).ssh, slice
    await services.close()


async def test_one_connection_serves_a_host_and_another_machine_at_its_address_is_refused(ready):
    _, ssh, slice = ready
    assert await ssh.connection(slice, 0) is await ssh.connection(slice, 0)
    with pytest.raises(HostError, match="host key that is not the one known"):
        await ssh.connection(replace(slice, endpoints=slice.endpoints[::-1]), 1)


async def test_where_no_keys_are_published_the_first_one_seen_is_held_to(ready, monkeypatch):
    async def none(*_):
        return []

    services, ssh, slice = ready
    monkeypatch.setattr(services.providers.of(slice.ref), "host_keys", none)
    first = await ssh.connection(slice, 1)
    first.close()
    await first.wait_closed()
    with pytest.raises(HostError, match="host key that is not the one known"):
        await ssh.connection(replace(slice, endpoints=slice.endpoints[::-1]), 1)
    assert (await ssh.run(slice, 1, "echo back")).stdout == b"back\n"

import pytest

from tests.spend.world import World


@pytest.fixture
async def world(tmp_path, monkeypatch):
    world = World(tmp_path, monkeypatch)
    yield world
    await world.end()

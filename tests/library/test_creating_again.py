"""What is refused before a past run's slice is made again, and so before anything is billed."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD
from tpudeck import Conflict, NotFound, Settings
from tpudeck.launch import again
from tpudeck.model.progress import quiet
from tpudeck.model.runs import Budget, Recovery
from tpudeck.slices import creation
from tpudeck.store.runs import RunStore


@pytest.fixture
def services(tmp_path):
    return SimpleNamespace(runs=RunStore(tmp_path), settings=Settings(tmp_path))


async def test_a_past_run_gets_only_what_is_left_of_its_budget(services):
    partly = replace(RECORD, budget=Budget(5, {}, spent=2))
    assert (await again.restart_spec(services, partly, quiet)).budget == 3
    with pytest.raises(Conflict, match="has spent its budget"):
        await again.restart_spec(services, replace(RECORD, budget=Budget(5, {}, spent=5)), quiet)


async def test_lost_code_and_lost_credentials_are_refused(services):
    with pytest.raises(NotFound, match="stored code of"):
        await again.restart_spec(services, replace(RECORD, code="ab" * 32), quiet)
    with pytest.raises(NotFound, match="no longer has the value of HF_TOKEN"):
        await again.restart_spec(services, replace(RECORD, credentials={"HF_TOKEN": "gone"}), quiet)


async def test_the_name_is_not_taken_from_a_run_that_is_between_two_slices(tmp_path):
    store = RunStore(tmp_path)
    await store.add(replace(RECORD, id="other", recovery=Recovery("1", "theirs")))
    with pytest.raises(Conflict, match="is being recreated for its run"):
        await creation.create_again(SimpleNamespace(runs=store), RECORD, quiet)

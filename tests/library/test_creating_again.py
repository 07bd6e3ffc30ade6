"""What is refused before a past run's slice is made again, and so before anything is billed."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD
from tpudeck.errors import Conflict
from tpudeck.model.progress import quiet
from tpudeck.model.runs import Budget, Recovery
from tpudeck.slices import creation
from tpudeck.store.runs import RunStore


async def test_a_run_that_has_spent_its_budget_gets_no_new_slice(tmp_path):
    spent = replace(RECORD, budget=Budget(5, {}, spent=5))
    with pytest.raises(Conflict, match="has spent its budget"):
        await creation.create_again(SimpleNamespace(runs=RunStore(tmp_path)), spent, quiet)


async def test_the_name_is_not_taken_from_a_run_that_is_between_two_slices(tmp_path):
    store = RunStore(tmp_path)
    await store.add(replace(RECORD, id="other", recovery=Recovery("1", "theirs")))
    with pytest.raises(Conflict, match="is being recreated for its run"):
        await creation.create_again(SimpleNamespace(runs=store), RECORD, quiet)

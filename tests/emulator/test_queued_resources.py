"""Google's own client queues for a slice, loses it, and clears up."""

import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud import tpu_v2

from tests.emulator.user import ZONE, State, finish
from tests.support.waiting import until

Queued = tpu_v2.QueuedResourceState.State
Initiator = tpu_v2.QueuedResourceState.StateInitiator


def path(user, name, kind="queuedResources"):
    return f"{user.location()}/{kind}/{name}"


def state_of(user, name):
    return user.tpu.get_queued_resource(name=path(user, name)).state


def reaches(user, name, wanted):
    until(lambda: state_of(user, name).state == wanted, f"{name} to be {wanted.name}")
    return state_of(user, name)


def node_state(user, name):
    return user.http("GET", path(user, name, "nodes")).json().get("state", "gone")


def delete(user, name, **options):
    return user.tpu.delete_queued_resource({"name": path(user, name), **options})


def test_a_request_waits_out_a_stock_out_and_then_gets_its_node(user, fault):
    fault("stockout")
    fault("slow-create")
    assert finish(user.enqueue("patient")).state.state == Queued.WAITING_FOR_RESOURCES
    assert node_state(user, "patient") == "gone"

    fault("stockout", 0)
    reaches(user, "patient", Queued.PROVISIONING)
    assert node_state(user, "patient") == "CREATING"
    with pytest.raises(exceptions.BadRequest, match="not supported when state is PROVISIONING"):
        delete(user, "patient", force=True)

    fault("slow-create", 0)
    reaches(user, "patient", Queued.ACTIVE)
    node = user.tpu.get_node(name=path(user, "patient", "nodes"))
    assert (node.state, node.scheduling_config.spot) == (State.READY, False)
    _, project, *rest = node.queued_resource.split("/")
    assert project.isdigit() and rest == ["locations", ZONE, "queuedResources", "patient"]
    assert "spot" in user.tpu.get_queued_resource(name=node.queued_resource)

    with pytest.raises(exceptions.BadRequest, match="not supported when state is ACTIVE"):
        delete(user, "patient")
    finish(delete(user, "patient", force=True))
    assert node_state(user, "patient") == "gone"


def test_preemption_suspends_a_request_which_keeps_its_id_until_deleted(user):
    user.enqueue("spot")
    reaches(user, "spot", Queued.ACTIVE)
    assert user.emulator.preempted_at("spot") is None
    before, seen = time.time(), []
    user.emulator.preempt("spot")

    def watch():
        seen.append((node_state(user, "spot"), state_of(user, "spot").state))
        return seen[-1][1] == Queued.SUSPENDED

    until(watch, "the request to be suspended")
    assert {("PREEMPTED", Queued.ACTIVE), ("DELETING", Queued.SUSPENDING)} <= set(seen)
    assert node_state(user, "spot") == "gone"
    assert state_of(user, "spot").state_initiator == Initiator.SERVICE
    first_sight = next(
        call for call in user.emulator.traffic() if call["response"].get("state") == "PREEMPTED"
    )
    assert before < user.emulator.preempted_at("spot") < first_sight["time"] + 0.01

    with pytest.raises(exceptions.Conflict, match="already exists"):
        user.enqueue("spot")
    finish(delete(user, "spot"))
    assert user.enqueue("spot").metadata.target == path(user, "spot")


def test_deleting_the_node_suspends_its_request_in_the_users_name(user):
    user.enqueue("unwanted")
    reaches(user, "unwanted", Queued.ACTIVE)
    user.tpu.delete_node(name=path(user, "unwanted", "nodes"))
    assert reaches(user, "unwanted", Queued.SUSPENDED).state_initiator == Initiator.USER

    namesake = user.create("unwanted")
    finish(delete(user, "unwanted", force=True))
    assert user.state(namesake) == State.READY


def test_preemption_while_provisioning_fails_the_request(user, fault):
    fault("slow-create")
    user.enqueue("unlucky")
    reaches(user, "unlucky", Queued.PROVISIONING)
    user.emulator.preempt("unlucky")
    assert reaches(user, "unlucky", Queued.FAILED).failed_data.error.code == 13
    assert node_state(user, "unlucky") == "gone"


def test_a_request_fails_when_its_wait_runs_out(user, fault):
    fault("stockout")
    wait = timedelta(seconds=0.3)
    user.enqueue("brief", queueing_policy={"valid_until_duration": wait})
    user.enqueue("dated", queueing_policy={"valid_until_time": datetime.now(UTC) + wait})
    user.enqueue("daylong", queueing_policy={"valid_until_duration": timedelta(days=1)})
    for name in ("brief", "dated"):
        assert "valid-until" in reaches(user, name, Queued.FAILED).failed_data.error.message
    assert state_of(user, "daylong").state == Queued.WAITING_FOR_RESOURCES

    withdrawal = delete(user, "daylong")
    fault("stockout", 0)
    finish(withdrawal)
    assert node_state(user, "daylong") == "gone"


def test_a_create_whose_reply_was_lost_is_safely_sent_again(user, fault):
    request_id = str(uuid.uuid4())
    fault("lost-reply")
    with pytest.raises(exceptions.ServiceUnavailable):
        user.enqueue("once", request_id=request_id)
    fault("lost-reply", 0)
    created = user.tpu.get_queued_resource(name=path(user, "once")).create_time
    assert finish(user.enqueue("once", request_id=request_id)).create_time == created
    with pytest.raises(exceptions.Conflict):
        user.enqueue("once", request_id=str(uuid.uuid4()))


def test_one_paged_list_covers_all_zones(user, fault):
    fault("stockout")
    zones = ("us-east1-d", "europe-west4-a")
    names = {user.enqueue("listed", zone).metadata.target for zone in zones}
    pages = list(
        user.tpu.list_queued_resources({"parent": user.location("-"), "page_size": 1}).pages
    )
    assert all(len(page.queued_resources) == 1 for page in pages)
    assert names <= {page.queued_resources[0].name for page in pages}
    assert len(list(user.tpu.list_queued_resources(parent=user.location(zones[0])))) == 1


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"request_id": "again"}, "must be a UUID"),
        ({"tpu": {}}, "is required"),
        ({"guaranteed": {}, "spot": None, "zone": "us-central2-b"}, '"v6e-4" was not found'),
        ({"reservation_name": "mine"}, "spot request cannot"),
    ],
)
def test_a_request_that_could_never_be_met_is_refused(user, fields, complaint):
    with pytest.raises(exceptions.BadRequest, match=complaint):
        user.enqueue("refused", **fields)

"""A client meets the refusals that it has to tell apart."""

import pytest
from google.api_core import exceptions

from tests.emulator.user import ZONE
from tests.support.waiting import until
from tpudeck_emulator import EmulatorError


def other_services(user):
    paths = ("storage/v1/b/emulated-bucket", f"compute/v1/{user.project}/zones/{ZONE}/instances")
    return [user.http("GET", f"../{path}").status_code for path in paths]


def test_quota_refuses_the_call_itself_and_creates_nothing(user, fault):
    fault("quota", zone=ZONE)
    with pytest.raises(exceptions.TooManyRequests, match="Quota limit 'TPUV6EPerProject"):
        user.begin_create("greedy")
    with pytest.raises(exceptions.TooManyRequests, match="Quota limit 'TPUV6EPreemptible"):
        user.enqueue("greedy")
    error = user.emulator.traffic()[-1]["response"]["error"]
    assert error["status"] == "RESOURCE_EXHAUSTED"
    assert error["details"][0]["@type"].endswith(".QuotaFailure")
    for kind in ("nodes", "queuedResources"):
        assert user.http("GET", f"{user.location()}/{kind}/greedy").status_code == 404
    assert user.begin_create("greedy", zone="us-east1-d").metadata.verb == "create"


def test_a_rate_limit_holds_up_the_tpu_api_and_compute_engine(user, fault):
    fault("rate-limit")
    with pytest.raises(exceptions.TooManyRequests, match="per minute"):
        user.tpu.list_nodes(parent=user.location("-"))
    assert other_services(user) == [200, 403]


def test_api_errors_reach_every_service_or_those_that_have_zones(user, fault):
    fault("api-errors", zone=ZONE)
    assert other_services(user) == [200, 503]
    fault("api-errors")
    assert other_services(user) == [503, 503]


def test_a_create_or_delete_whose_reply_is_lost_still_happens(user, fault):
    fault("lost-reply")
    name = f"{user.location()}/nodes/unsure"
    with pytest.raises(exceptions.ServiceUnavailable):
        user.begin_create("unsure")
    assert user.http("GET", name).ok
    with pytest.raises(exceptions.ServiceUnavailable):
        user.tpu.delete_node(name=name)
    assert until(lambda: user.http("GET", name).status_code == 404, "the node to go")


def test_a_token_cannot_expire_in_one_zone(user):
    with pytest.raises(EmulatorError, match="Name no zone"):
        user.emulator.fault("expired-token", 1, zone=ZONE)

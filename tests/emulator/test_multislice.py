"""Requests for several slices, and the v2alpha1 API that flex-start needs."""

import uuid
from datetime import datetime

import pytest
from google.api_core import exceptions

from tests.emulator.test_queued_resources import (
    Initiator,
    Queued,
    delete,
    node_state,
    path,
    reaches,
)
from tests.emulator.user import closed, finish
from tests.support.waiting import until

NODE = {"acceleratorType": "v6e-4", "runtimeVersion": "v2-alpha-tpuv6e"}
FLEX = {"provisioningModel": "FLEX_START"}
TPU_ENV = (
    'curl -sf --noproxy "*" -H "Metadata-Flavor: Google" '
    "http://$GCE_METADATA_IP/computeMetadata/v1/instance/attributes/tpu-env"
)


def spec(user, **fields):
    return {"parent": user.location(), "node": user.node_fields()} | fields


def enqueue_slices(user, name, count=2, **fields):
    several = spec(user, multislice_params={"node_count": count}) | fields
    return user.enqueue(name, tpu={"node_spec": [several]})


def alpha(user, method, resource, body=None, **query):
    return user.http(method, f"../v2alpha1/{resource}", json=body, params=query)


def enqueue_alpha(user, name, its_spec, zone="us-east5-b", **fields):
    parent = user.location(zone)
    body = {"tpu": {"nodeSpec": [{"parent": parent, "node": NODE} | its_spec]}} | fields
    return alpha(user, "POST", f"{parent}/queuedResources", body, queuedResourceId=name)


async def test_slices_come_together_know_each_other_reset_and_go_together(user):
    enqueue_slices(user, "pair")
    reaches(user, "pair", Queued.ACTIVE)
    nodes = [user.tpu.get_node(name=path(user, f"pair-{index}", "nodes")) for index in (0, 1)]
    assert all(node.multislice_node and node.queued_resource.endswith("/pair") for node in nodes)
    async with user.ssh(nodes[1]) as shell:
        told = await shell.output(f"touch kept; {TPU_ENV}")
        assert {line for line in told.splitlines() if "MEGASCALE" in line} == {
            f"MEGASCALE_COORDINATOR_ADDRESS: '{nodes[0].network_endpoints[0].ip_address}'",
            "MEGASCALE_NUM_SLICES: '2'",
            "MEGASCALE_SLICE_ID: '1'",
        }
        finish(user.tpu.reset_queued_resource(name=path(user, "pair")))
        await closed(shell)
    async with user.ssh(nodes[1]) as shell:
        assert "kept" in await shell.output("ls")

    user.emulator.preempt("pair-1", notice=False)
    assert reaches(user, "pair", Queued.SUSPENDED).state_initiator == Initiator.SERVICE
    assert node_state(user, "pair-0") == node_state(user, "pair-1") == "gone"
    with pytest.raises(exceptions.BadRequest, match="ResetQueuedResource is not supported"):
        user.tpu.reset_queued_resource(name=path(user, "pair"))
    finish(delete(user, "pair"))


def test_deleting_one_node_of_several_specs_takes_the_other(user):
    specs = [spec(user, node_id=name) for name in ("left", "right")]
    user.enqueue("both", tpu={"node_spec": specs})
    reaches(user, "both", Queued.ACTIVE)
    assert not user.tpu.delete_node(name=path(user, "left", "nodes")).done()
    assert reaches(user, "both", Queued.SUSPENDED).state_initiator == Initiator.USER
    assert node_state(user, "right") == "gone"


def test_every_slice_counts_against_the_quota_while_it_waits(user, fault):
    fault("stockout")
    zone, node = "us-east5-a", NODE | {"acceleratorType": "v5p-8"}
    user.emulator.set_tpu_quota("v5p", 24, spot=True)

    def ask(name, count):
        several = {"node": node, "multiNodeParams": {"nodeCount": count}}
        return enqueue_alpha(user, name, several, zone, **FLEX).status_code

    assert [ask("four", 4), ask("two", 2), ask("more", 2)] == [429, 200, 429]


def test_flex_start_shows_only_in_v2alpha1_and_ends_on_time(user):
    several = {"multiNodeParams": {"nodeCount": 2, "nodeIdPrefix": "part"}}
    lasting = FLEX | {"runDuration": {"maxRunDuration": "604800s"}}
    enqueue_alpha(user, "week", several, **lasting)
    enqueue_alpha(
        user, "moment", {"nodeId": "moment"}, **FLEX, runDuration={"maxRunDuration": "0.2s"}
    )
    reaches(user, "week", Queued.ACTIVE)
    newer, older = alpha(user, "GET", path(user, "week")), user.http("GET", path(user, "week"))
    assert lasting.items() <= newer.json().items() and not lasting.keys() & older.json().keys()
    for shown in (older.json()["tpu"]["nodeSpec"], newer.json()["tpu"]["nodeSpec"]):
        assert [each["nodeId"] for each in shown] == ["part-0", "part-1"]
        assert all(each.keys() == {"parent", "nodeId", "node"} for each in shown)
    node = alpha(user, "GET", path(user, "part-1", "nodes")).json()
    end = datetime.fromisoformat(node["schedulingConfig"]["terminationTimestamp"])
    assert (end - datetime.fromisoformat(node["createTime"])).days == 7
    assert user.http("GET", node["name"]).json()["schedulingConfig"] == {}

    assert reaches(user, "moment", Queued.SUSPENDED).state_initiator == Initiator.SERVICE
    assert node_state(user, "moment") == "gone"


def test_v2alpha1_creates_a_node_once_for_one_request_id(user):
    query = {"nodeId": "single", "requestId": str(uuid.uuid4())}
    first, second = (
        alpha(user, "POST", f"{user.location()}/nodes", NODE, **query).json() for _ in range(2)
    )
    assert first["name"] == second["name"]
    node = until(lambda: alpha(user, "GET", first["name"]).json().get("response"), "the node")
    assert node["@type"].endswith("tpu.v2alpha1.Node")


@pytest.mark.parametrize(
    ("its_spec", "fields", "complaint"),
    [
        ({"multiNodeParams": {"nodeCount": 1}}, {}, "greater than 1"),
        ({"multiNodeParams": {"nodeCount": 257}}, {}, "256 at most"),
        ({"multiNodeParams": {"nodeCount": 2}, "nodeId": "n"}, {}, "not both"),
        ({}, FLEX | {"runDuration": {"maxRunDuration": "604801s"}}, "7 days at most"),
        ({}, FLEX | {"spot": {}}, "cannot also be spot"),
        ({}, {"runDuration": {"maxRunDuration": "60s"}}, "needs the provisioning model"),
        (
            {"node": NODE | {"acceleratorType": "v4-8"}},
            FLEX | {"zone": "us-central2-b"},
            "Flex-start is not supported",
        ),
    ],
)
def test_an_impossible_request_is_refused(user, its_spec, fields, complaint):
    assert complaint in enqueue_alpha(user, "refused", its_spec, **fields).text

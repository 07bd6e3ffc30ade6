"""How the TPU API's queued requests and nodes are read as slices."""

import pytest

from tpudeck.cloud.tpu import nodes, queue

PLACE = "projects/lab/locations/us-east5-b"


def request(names, state="WAITING_FOR_RESOURCES", types=("v6e-4",), **more):
    specs = [
        {"nodeId": name, "node": {"acceleratorType": types[index % len(types)]}}
        for index, name in enumerate(names)
    ]
    return {
        "name": f"{PLACE}/queuedResources/asked",
        "createTime": "2026-01-01T00:00:00Z",
        "state": {"state": state, **more},
        "tpu": {"nodeSpec": specs},
    }


def node(name, state="READY", address="10.0.0.1"):
    fields = {
        "name": f"{PLACE}/nodes/{name}",
        "state": state,
        "acceleratorType": "v6e-4",
        "networkEndpoints": [{"ipAddress": address}],
        "queuedResource": f"{PLACE}/queuedResources/asked",
    }
    return nodes.from_fields("lab", fields)


@pytest.mark.parametrize(("prefix", "count"), [("pair", 2), ("run-7", 3), ("dozen", 12)])
def test_a_spec_for_each_node_is_one_slice_in_whatever_order(prefix, count):
    names = sorted((f"{prefix}-{index}" for index in range(count)), reverse=True)
    (waiting,) = queue.join("lab", [], [request(names)], 0)
    assert (waiting.ref.name, waiting.state) == (prefix, "queued")
    assert (waiting.count, waiting.hosts) == (count, count)

    granted = [node(name, address=name) for name in names]
    (ready,) = queue.join("lab", granted, [request(names, "ACTIVE")], 0)
    assert (ready.state, ready.incarnation) == ("ready", waiting.incarnation)
    assert ready.peers == tuple(f"{prefix}-{index}" for index in range(count))

    (again,) = queue.to_request(ready.ref, ready.blueprint, "ours")["tpu"]["nodeSpec"]
    assert again["multisliceParams"] == {"nodeCount": count, "nodeIdPrefix": prefix}


def test_a_request_that_still_shows_its_count_is_the_same_slice():
    sent = request(["pair-0"])
    (spec,) = sent["tpu"]["nodeSpec"]
    del spec["nodeId"]
    spec["multisliceParams"] = {"nodeCount": 2, "nodeIdPrefix": "pair"}
    expanded = request(["pair-0", "pair-1"])
    assert queue.join("lab", [], [sent], 0) == queue.join("lab", [], [expanded], 0)


@pytest.mark.parametrize(
    ("names", "types"),
    [
        (["left", "right"], ["v6e-4"]),
        (["box-1", "box-2"], ["v6e-4"]),
        (["a-0", "b-1"], ["v6e-4"]),
        (["box-0", "box-1"], ["v6e-4", "v6e-8"]),
        (["box-0"], ["v6e-4"]),
    ],
)
def test_nodes_that_are_no_multislice_keep_their_own_names(names, types):
    slices = queue.join("lab", map(node, names), [request(names, "ACTIVE", types)], 0)
    assert [(slice.ref.name, slice.count) for slice in slices] == [(name, 1) for name in names]


@pytest.mark.parametrize("state", ["TERMINATED", "UNKNOWN"])
def test_a_multislice_that_has_lost_a_node_for_good_is_dead(state):
    both = [node("pair-0"), node("pair-1", state)]
    (slice,) = queue.join("lab", both, [request(["pair-0", "pair-1"], "ACTIVE")], 0)
    assert slice.dead and slice.lost

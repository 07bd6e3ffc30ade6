"""The traffic check catches each kind of violation, so its silence means something."""

import pytest

from tests.emulator.user import User
from tests.support.cloud import running_emulator
from tests.support.discovery import check

NODES = "/v2/projects/p/locations/z/nodes"
NODE = {"runtimeVersion": "v", "acceleratorType": "v6e-4"}
NUMBERS = {"$alt": "json;enum-encoding=int"}
REFUSAL = {"error": {"code": 400, "message": "No.", "status": "INVALID_ARGUMENT"}}
REASON = {"domain": "global", "reason": "invalid", "message": "No."}
OLDER_REFUSAL = {"error": {"code": 400, "message": "No.", "errors": [REASON]}}
OBJECT = "/storage/v1/b/b/o/runs%2Fa:1"
INSTANCES = "/compute/v1/projects/p/zones/z/instances"
QUEUE = "/v2alpha1/projects/p/locations/z/queuedResources"
ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"


def exchange(method="GET", path=NODES, query=None, request=None, status=200, response=None):
    asked = {"method": method, "path": path, "query": query or {}, "request": request}
    return asked | {"status": status, "response": response or {}}


def create(**fields):
    return exchange("POST", request=NODE | fields)


def refusal(**fields):
    return exchange(status=400, response={"error": REFUSAL["error"] | fields})


def listing(query=None, **fields):
    return exchange(query=query, response={"nodes": [NODE | fields]})


@pytest.mark.parametrize(
    "proper",
    [
        create(acceleratorConfig={"type": "V6E", "topology": "2x2"}),
        create(acceleratorConfig={"type": 11, "topology": "2x2"}),
        listing(state="PREEMPTED", id="12", createTime="2026-01-02T03:04:05.678Z"),
        listing(NUMBERS, state=16),
        exchange("PATCH", f"{NODES}/n", {"updateMask": "labels"}, {"labels": {"a": "b"}}),
        refusal(details=[{"@type": ERROR_INFO, "reason": "SERVICE_DISABLED"}]),
        exchange("POST", QUEUE, request={"provisioningModel": "FLEX_START"}),
        exchange("DELETE", f"{QUEUE}/q", {"force": "True"}),
        exchange(path=OBJECT, status=400, response=OLDER_REFUSAL),
        exchange(path=OBJECT, query={"alt": "media"}) | {"response": None},
        exchange("POST", "/upload/storage/v1/b/b/o", {"uploadType": "media", "name": "a"}),
    ],
)
def test_proper_traffic_passes(proper):
    assert check(proper) == []


@pytest.mark.parametrize(
    ("improper", "complaint"),
    [
        (exchange("PUT"), "unknown method"),
        (exchange("POST", f"{NODES}/n:restart"), "unknown method"),
        (exchange(query={"filter": "x"}), "unknown query parameter filter"),
        (exchange(query={"pageSize": "many"}), "pageSize cannot be"),
        (exchange("PATCH", f"{NODES}/n"), "required query parameter updateMask"),
        (exchange(request={"a": 1}), "takes no body"),
        (exchange("POST", request={}), "required field runtimeVersion"),
        (create(schedulingConfig={"cheap": True}), "unknown field cheap"),
        (create(schedulingConfig={"spot": "yes"}), "expected boolean"),
        (create(labels={"size": 8}), "expected string"),
        (create(acceleratorConfig={"type": "V9", "topology": "2x2"}), "not a value of this enum"),
        (listing(NUMBERS, state=7), "not a value of this enum"),
        (listing(NUMBERS, state="READY"), "not a value of this enum"),
        (listing(state=2), "not a value of this enum"),
        (listing(id="twelve"), "expected int64"),
        (listing(createTime="yesterday"), "expected google-datetime"),
        (
            exchange(path="/v1/services/s/skus", response={"skus": [{"usd": 1}]}),
            "unknown field usd",
        ),
        (exchange(status=404, response=REFUSAL), "shape of Google's errors"),
        (exchange(path=OBJECT, status=400, response=REFUSAL), "shape of Google's errors"),
        (exchange(path="/storage/v1/b/b/o/runs/a"), "unknown method"),
        (exchange(path=OBJECT, response={"generation": 7}), "expected string"),
        (exchange("DELETE", OBJECT), "expected one of (204,)"),
        (exchange("POST", INSTANCES, request={"keyRevocationActionType": 5}), "of this enum"),
        (exchange("POST", INSTANCES, request={"name": "Box"}), "expected [a-z]"),
        (exchange(path=f"{INSTANCES}/Box"), "{instance} in the path"),
        (exchange(path=INSTANCES, query={"maxResults": "-1"}), "maxResults cannot be"),
        (exchange(path=OBJECT, query={"generation": "latest"}), "generation cannot be"),
        (exchange("PATCH", f"{NODES}/n", {"updateMask": "a b"}), "updateMask cannot be"),
        (exchange(path=OBJECT, response={"componentCount": 2**31}), "expected int32"),
        (exchange(path=f"{INSTANCES}/a", response={"fingerprint": "?"}), "expected byte"),
        (listing(createTime="2026-01-02 03:04:05+00:00"), "expected google-datetime"),
        (listing(createTime="2026-13-02T03:04:05Z"), "expected google-datetime"),
        (create(state="READY"), "state is output only"),
        (create(autocheckpointEnabled=True), "unknown field autocheckpointEnabled"),
        (exchange("POST", QUEUE, request={"provisioningModel": "FLEX"}), "of this enum"),
        (
            exchange(path=f"{QUEUE}/q", response={"runDuration": {"maxRunDuration": "1h"}}),
            "duration",
        ),
        (refusal(status="WRONG"), "unknown status"),
        (refusal(details=[{"@type": "type.googleapis.com/google.rpc.Oops"}]), "unknown type"),
        (refusal(details=[{"@type": ERROR_INFO, "why": "x"}]), 'no field named "why"'),
        (create() | {"response": {"response": {"@type": "x/tpu.v1.Node", **NODE}}}, "unknown type"),
        (
            create() | {"response": {"response": {"@type": "x/tpu.v2.Node", **NODE, "hosts": 1}}},
            "unknown field hosts",
        ),
    ],
)
def test_each_kind_of_violation_is_named(improper, complaint):
    (problem,) = check(improper)
    assert complaint in problem


def test_a_bad_request_sent_on_purpose_is_excused_only_if_it_was_refused():
    accepted = create(colour="red")
    assert check(accepted, bad_requests=True)
    assert not check(accepted | {"status": 400, "response": REFUSAL}, bad_requests=True)


def test_a_test_that_sends_a_bad_request_by_accident_fails(tmp_path):
    with (
        pytest.raises(AssertionError, match="unknown query parameter filter"),
        running_emulator(tmp_path) as emulator,
    ):
        user = User(emulator)
        user.http("GET", f"{user.location()}/nodes", params={"filter": "state=READY"})

"""What is made of the states that Google documents and the emulator never passes through."""

from datetime import UTC, datetime

import pytest

from tests.compute.test_requests import REF, request
from tpudeck.cloud.compute import groups, instances, paths

NOW = 1_800_000_000.0


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def event(kind, name, target):
    return {
        "operationType": f"compute.instances.{kind}",
        "targetLink": paths.instance(REF, name),
        "targetId": target,
        "status": "DONE",
        "insertTime": ago(10),
    }


def vm(accelerator, status, **options):
    return request(accelerator, **options)[1] | {
        "id": "0",
        "status": status,
        "creationTimestamp": ago(3600),
    }


def group(formation, statuses, pricing, events=(), **fields):
    host = vm("tpu7x-16", "", pricing=pricing)
    template = {
        "id": "template",
        "name": paths.leaf(paths.template(REF)),
        "description": paths.mark(REF),
        "creationTimestamp": ago(3600),
        "properties": host,
    }
    manager = {
        "selfLink": paths.group(REF),
        "creationTimestamp": ago(2 * 86400),
        "baseInstanceName": "box",
        "targetSize": 2,
        "resourcePolicies": {"workloadPolicy": paths.policy(REF)},
        "status": {"appliedAcceleratorTopologies": [{"state": formation}]},
        **fields,
    }
    members = [
        host | {"id": str(number), "name": f"box-aaa{number}", "status": status}
        for number, status in enumerate(statuses.split())
    ]
    return groups.to_slice(groups.Group(REF, manager, template, members), [], list(events), NOW)


@pytest.mark.parametrize(
    ("formation", "statuses", "pricing", "state"),
    [
        ("ACTIVE_DEGRADED", "RUNNING RUNNING", "on-demand", "ready"),
        ("REACTIVATING", "TERMINATED REPAIRING", "on-demand", "repairing"),
        ("ACTIVE", "STOPPING RUNNING", "on-demand", "stopped"),
        ("FAILED", "STOPPING RUNNING", "on-demand", "failed"),
        ("FAILED", "RUNNING RUNNING", "on-demand", "failed"),
        ("FAILED", "RUNNING RUNNING", "spot", "preempted"),
        ("FAILED", "TERMINATED RUNNING", "spot", "failed"),
    ],
)
def test_a_group_is_dead_only_when_google_will_not_mend_it(formation, statuses, pricing, state):
    slice = group(formation, statuses, pricing)
    assert slice.state == state
    assert ("still billed" in slice.note) == (state == "failed")


def test_only_its_own_hosts_preemption_counts_against_a_group():
    neighbour, own = event("preempted", "box-eval", "7"), event("preempted", "box-aaa0", "0")
    assert group("ACTIVATING", "STAGING STAGING", "spot", [neighbour]).state == "creating"
    assert group("FAILED", "TERMINATED RUNNING", "spot", [own]).state == "preempted"
    assert group("FAILED", "", "spot", [own]).state == "preempted"


def test_a_group_whose_wait_has_run_out_says_that_its_hosts_may_yet_come():
    slice = group("ACTIVATING", "PENDING PENDING", "flex-start")
    assert (slice.state, slice.ending) == ("failed", "expired") and "down box" in slice.note


def test_a_policy_that_only_places_vms_does_not_make_them_one_slice():
    manager = {"resourcePolicies": {"workloadPolicy": "close"}}
    assert not groups.has_topology(manager | {"targetSizePolicy": {"mode": "INDIVIDUAL"}})
    assert groups.has_topology(manager | {"targetSizePolicy": {"mode": "BULK"}})


@pytest.mark.parametrize("kind", ["hostError", "terminateOnHostMaintenance"])
def test_a_spot_vm_that_its_host_took_down_is_recovered_and_google_restarts_others(kind):
    history = [event(kind, "box", "0")]
    assert instances.to_slice(REF, vm("l4", "TERMINATED"), history).revivable
    assert not instances.to_slice(REF, vm("l4", "STOPPING", pricing="on-demand"), history).revivable


def test_a_tpu_vm_cannot_be_stopped():
    assert not instances.to_slice(REF, vm("v6e-4", "RUNNING", pricing="on-demand"), []).stoppable


def test_a_data_disk_that_would_go_with_its_vm_is_named():
    disks = [
        {"source": "disks/boot", "boot": True, "autoDelete": True},
        {"source": "disks/corpus", "autoDelete": True},
        {"source": "disks/shared", "autoDelete": False},
        {"type": "SCRATCH", "autoDelete": True},
    ]
    slice = instances.to_slice(REF, vm("l4", "RUNNING") | {"disks": disks}, [])
    assert slice.remains == "But its disk corpus is set to be deleted with it."

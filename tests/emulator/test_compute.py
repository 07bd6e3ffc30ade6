"""Google's Compute Engine client runs GPU VMs and TPU slices."""

import asyncio
import json
import uuid

import asyncssh
import pytest
from google.api_core import exceptions
from google.cloud import compute_v1

from tests.emulator.compute_user import (
    FAMILIES,
    FLEX,
    HERE,
    METADATA,
    PROJECT,
    REGION,
    SPOT,
    ZONE,
    Compute,
    boot_disk,
)
from tests.emulator.user import closed, lines_of
from tests.support.waiting import until
from tpudeck_emulator import EmulatorError


@pytest.fixture(scope="module")
def compute(user):
    return Compute(user)


async def test_a_spot_gpu_vm_is_preempted_and_starts_again_from_its_disk(user, compute, fault):
    script = 'echo up >> "$BUCKET_MOUNT/boots"'
    compute.finish(compute.insert("spot", script=script, scheduling=SPOT))
    before = compute.get("spot")
    (gpus,) = before.guest_accelerators
    assert gpus.accelerator_type.endswith(f"/zones/{ZONE}/acceleratorTypes/nvidia-tesla-a100")
    assert (gpus.accelerator_count, before.scheduling.instance_termination_action) == (2, "STOP")
    assert "with-nvidia-580-v" in compute.disks.get(**HERE, disk="spot").source_image
    assert user.emulator.tunnel_address("spot", zone=ZONE)
    await lines_of(user.emulator.bucket / "boots")

    async with compute.ssh("spot") as shell:
        assert "GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-" in await shell.output("nvidia-smi -L")
        query = "nvidia-smi --query-gpu=index,utilization.gpu,memory.used --format=csv"
        idle = "index, utilization.gpu [%], memory.used [MiB]\n0, 0 %, 0 MiB\n1, 0 %, 0 MiB"
        assert await shell.output(query) == idle
        assert await shell.status("nvidia-smi --query-gpu=speed --format=csv") == 2

        trainer = f"""trap "{METADATA}/instance/preempted > notice; exit" TERM
            IFS=; set -- $TPUDECK_DEVICES; exec 3< "$1"; ready; sleep 600 3<&- & wait"""
        pid = await shell.service("train", trainer, start="enable --now")
        settings = json.dumps({"duty_percent": [98, 12], "hbm_fraction": 0.5})
        await shell.output('cat > "$TPUDECK_EMULATOR_CHIPS"', input=settings)
        assert await shell.output(f"{query},noheader,nounits") == "0, 98, 20480\n1, 12, 20480"
        apps = await shell.output("nvidia-smi --query-compute-apps=pid --format=csv,noheader")
        assert apps.split().count(str(pid)) == 2
        with pytest.raises(asyncssh.ChannelOpenError):  # it has no libtpu
            await shell.connection.open_connection("localhost", 8431)
        home = await shell.home()
        user.emulator.preempt("spot")
        await closed(shell)

    asked = {**HERE, "filter": f'operationType="compute.instances.preempted" targetId={before.id}'}
    compute.finish(*(events := list(compute.operations.list(asked))))
    stopped = compute.get("spot")
    assert (len(events), stopped.status, (home / "notice").read_text()) == (1, "TERMINATED", "TRUE")
    assert stopped.last_stop_timestamp and user.emulator.preempted_at("spot")
    assert not stopped.network_interfaces[0].access_configs[0].nat_i_p

    fault("stockout", zone=ZONE)
    assert compute.outcome(compute.on("spot", "start")) == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert compute.get("spot").status == "TERMINATED"
    fault("stockout", 0)
    compute.finish(compute.on("spot", "start"))
    await lines_of(home / "train.pids", 2)
    await lines_of(user.emulator.bucket / "boots", 2)
    old, new = (each.network_interfaces[0] for each in (before, compute.get("spot")))
    assert old.network_i_p == new.network_i_p
    assert old.access_configs[0].nat_i_p != new.access_configs[0].nat_i_p
    async with compute.ssh("spot") as shell:
        assert await shell.output(f"{METADATA}/instance/preempted") == "FALSE"


def test_shortages_fail_a_vm_in_its_operation_but_flex_start_waits(user, compute, fault):
    fault("stockout")
    waiting, withdrawn = (compute.insert(name, scheduling=FLEX) for name in ("flex", "flex-2"))
    plain = compute.insert("plain", "e2-small", scheduling={}, metadata={})
    assert compute.outcome(compute.insert("short")) == "ZONE_RESOURCE_POOL_EXHAUSTED"
    compute.finish(plain, compute.on("flex-2", "delete"))
    assert compute.outcome(withdrawn) and compute.get("flex").status == "PENDING"
    with pytest.raises(exceptions.NotFound, match="Guest Attribute"):
        compute.ssh("plain")
    fault("stockout", 0)
    compute.finish(waiting)
    user.emulator.backdate("flex", 3600)
    fault("quota")
    assert compute.outcome(compute.insert("short")) == "QUOTA_EXCEEDED"
    until(lambda: not compute.left("flex"), "flex-start to run out")
    assert not compute.left("short")


T4 = {"accelerator_type": f"zones/{ZONE}/acceleratorTypes/nvidia-tesla-t4", "accelerator_count": 3}
DEEP_LEARNING = (
    "projects/deeplearning-platform-release/global/images/family/"
    "common-cu129-ubuntu-2204-nvidia-580"
)
SSD = boot_disk(disk_type=f"zones/{ZONE}/diskTypes/pd-ssd")
VIRTIO = [{"nic_type": "VIRTIO_NET"}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"scheduling": {}}, "do not support live migration"),
        ({"scheduling": SPOT | {"automatic_restart": True}}, "automaticRestart"),
        ({"scheduling": FLEX | {"max_run_duration": {"seconds": 700_000}}}, "maxRunDuration"),
        ({"machine": "a3-highgpu-2g"}, "must be SPOT or FLEX_START"),
        ({"machine": "a4-highgpu-8g", "zone": "us-central1-b"}, "specific reservation"),
        ({"machine": "a4-highgpu-8g"}, "does not exist in zone"),
        ({"machine": "a3-highgpu-8g", "network_interfaces": VIRTIO}, "Use GVNIC"),
        ({"machine": "tpu7x-standard-4t", "disks": [SSD]}, "pd-ssd disk type cannot be used"),
        ({"machine": "n1-standard-8", "guest_accelerators": [T4]}, "cannot have that many"),
        ({"guest_accelerators": [T4]}, "not compatible"),
        ({"disks": [boot_disk(FAMILIES + "ubuntu-gpu")]}, "ubuntu-gpu' was not found"),
        ({"disks": [boot_disk(DEEP_LEARNING, disk_size_gb=20)]}, "smaller than the image"),
        ({"disks": [boot_disk(), {"source": f"zones/{ZONE}/disks/none"}]}, "none' was not found"),
    ],
)
def test_insert_refuses_an_accelerator_vm_that_could_not_be_made(compute, fields, words):
    with pytest.raises(exceptions.ClientError, match=words):
        compute.insert("refused", **fields)
    assert not compute.left("refused")


def test_a_stopped_vm_keeps_its_data_disk_and_takes_new_labels(compute):
    disk = {"name": "data", "size_gb": 200}
    compute.finish(compute.disks.insert_unary(**HERE, disk_resource=disk))
    disks = [boot_disk(), {"source": f"zones/{ZONE}/disks/data"}]
    compute.finish(compute.insert("data-reader", "a2-ultragpu-1g", disks=disks))
    with pytest.raises(exceptions.BadRequest, match="already being used"):
        compute.insert("data-thief", disks=disks)
    with pytest.raises(exceptions.BadRequest, match="Local SSD"):
        compute.on("data-reader", "stop")
    compute.finish(compute.on("data-reader", "stop", discard_local_ssd=True))

    seen = compute.get("data-reader").label_fingerprint
    body = {
        "instances_set_labels_request_resource": {"labels": {"a": "b"}, "label_fingerprint": seen}
    }
    compute.finish(compute.on("data-reader", "set_labels", **body))
    with pytest.raises(exceptions.PreconditionFailed):
        compute.on("data-reader", "set_labels", **body)
    listed = compute.instances.list({**HERE, "filter": "labels.a=b AND status=TERMINATED"})
    assert [each.name for each in listed] == ["data-reader"]
    compute.finish(compute.on("data-reader", "delete"))
    assert compute.left("data") == [f"zones/{ZONE}/disks/data"]


def test_aggregated_lists_page_filter_and_name_a_silent_zone(user, fault):
    machines = user.client(compute_v1.MachineTypesClient)
    asked = {**PROJECT, "filter": 'name eq "tpu7x-.*"', "max_results": 1}

    def offered():
        pages = list(machines.aggregated_list(asked).pages)
        scopes = [scope for page in pages for scope, has in page.items.items() if has.machine_types]
        return scopes, pages[-1]

    assert offered()[0] == ["zones/us-central1-ai1a", f"zones/{ZONE}"]
    fault("unreachable-zone", zone=ZONE)
    scopes, page = offered()
    assert (scopes, page.unreachables) == (["zones/us-central1-ai1a"], [f"zones/{ZONE}"])
    assert page.items[f"zones/{ZONE}"].warning.code == "UNREACHABLE"
    with pytest.raises(exceptions.ServiceUnavailable):
        machines.get(**HERE, machine_type="e2-small", retry=None)
    assert ZONE in [zone.name for zone in user.client(compute_v1.ZonesClient).list(**PROJECT)]
    family = {"project": "debian-cloud", "family": "debian-12"}
    assert user.client(compute_v1.ImagesClient).get_from_family(**family).disk_size_gb == 10


def test_compute_is_switched_off_forbidden_and_throttled_apart_from_the_tpu_api(
    user, compute, fault
):
    def refuses(words):
        with pytest.raises(exceptions.Forbidden, match=words):
            compute.instances.aggregated_list(**PROJECT)

    user.emulator.set_api("compute.googleapis.com", enabled=False)
    refuses("it is disabled")
    assert user.http("GET", f"{user.location()}/nodes").ok
    user.emulator.set_api("compute.googleapis.com", enabled=True)
    user.emulator.deny("compute.instances.list")
    refuses("Required 'compute.instances.list' permission")
    user.emulator.deny()
    fault("rate-limit")
    refuses("Queries per minute")
    fault("rate-limit", 0)

    fault("lost-reply")
    asked = {**HERE, "disk_resource": {"name": "lost"}, "request_id": str(uuid.uuid4())}
    with pytest.raises(exceptions.ServiceUnavailable):
        compute.disks.insert_unary(asked)
    fault("lost-reply", 0)
    compute.finish(compute.disks.insert_unary(asked))


async def test_a_group_waits_out_a_stockout_forms_a_slice_and_is_preempted(user, compute, fault):
    compute.prepare("slice", scheduling=SPOT)
    fault("stockout", zone=ZONE)
    compute.finish(compute.insert_group("slice"))
    group, code = compute.group("slice"), "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"
    bulk = group.status.bulk_instance_operation
    assert (group.status.is_stable, group.current_actions.creating) == (False, 2)
    assert bulk.in_progress and bulk.last_progress_check.error.errors[0].code == code
    errors = compute.groups.list_errors(**HERE, instance_group_manager="slice")
    assert {each.error.code for each in errors} == {code}
    assert len(compute.left("slice")) == 3
    fault("stockout", 0)
    until(lambda: compute.group("slice").status.is_stable, "the group to fill")
    assert compute.group("slice").status.applied_accelerator_topologies[0].state == "ACTIVE"

    async def attributes(name):
        async with compute.ssh(name) as shell:
            assert await shell.output("IFS=; ls $TPUDECK_DEVICES | wc -l") == "4"
            assert await shell.status('test -e "${PATH%%:*}/nvidia-smi"') == 1
            return json.loads(await shell.output(f"{METADATA}/instance/attributes/?recursive=true"))

    names = [member.name for member in compute.members("slice")]
    first, second = await asyncio.gather(*map(attributes, names))
    assert (first["agent-worker-number"], second["agent-worker-number"]) == ("1", "0")
    assert first["worker-network-endpoints"].split(",") == names[::-1]
    assert "TPU_ACCELERATOR_TYPE: 'tpu7x-16'" in first["tpu-env"]
    assert first["created-by"] == f"projects/480151623420/zones/{ZONE}/instanceGroupManagers/slice"

    user.emulator.preempt("slice", notice=False)
    status = compute.group("slice").status
    assert status.is_stable and status.applied_accelerator_topologies[0].state == "FAILED"
    assert [member.instance_status for member in compute.members("slice")] == ["TERMINATED"] * 2
    with pytest.raises(exceptions.BadRequest, match="cannot be stopped or started"):
        compute.on(names[0], "start")
    with pytest.raises(exceptions.BadRequest, match="already being used"):
        compute.delete_sources("slice")
    compute.finish(compute.groups.delete_unary(**HERE, instance_group_manager="slice"))
    compute.delete_sources("slice")
    assert not compute.left("slice")


def test_a_group_that_is_refused_or_withdrawn_leaves_only_its_sources(user, compute, fault):
    with pytest.raises(exceptions.BadRequest, match="not a URL"):
        compute.insert_template("half", machine_type=f"zones/{ZONE}/machineTypes/tpu7x-standard-4t")
    compute.prepare("half", scheduling=FLEX)
    sources = compute.left("half")
    for fields, words in [
        ({"target_size": 4}, "takes 2 instances"),
        ({"target_size_policy": {}}, "require BULK mode"),
        ({"resource_policies": {"workload_policy": "half"}}, "URL is malformed"),
    ]:
        with pytest.raises(exceptions.BadRequest, match=words):
            compute.insert_group("half", **fields)

    with pytest.raises(EmulatorError, match=r"Did you mean instanceGroupManagers\.insert"):
        user.emulator.fail_compute("instanceGroupManager.insert")
    user.emulator.fail_compute("instanceGroupManagers.insert", status=403)
    with pytest.raises(exceptions.Forbidden):
        compute.insert_group("half")
    user.emulator.fail_compute("instanceGroupManagers.insert", in_operation=True)
    assert compute.outcome(compute.insert_group("half")) == "INTERNAL_ERROR"
    assert compute.left("half") == sources

    fault("stockout")
    compute.finish(compute.insert_group("half", target_size=0))
    compute.finish(compute.groups.resize_unary(**HERE, instance_group_manager="half", size=2))
    assert [member.instance_status for member in compute.members("half")] == ["PENDING"] * 2
    compute.finish(compute.groups.delete_unary(**HERE, instance_group_manager="half"))
    assert compute.left("half") == sources


def test_a_regional_group_picks_a_zone_and_loses_one_member(user, compute):
    groups = user.client(compute_v1.RegionInstanceGroupManagersClient)
    compute.prepare("wide", scheduling=SPOT)
    placement = {
        "distribution_policy": {"target_shape": "ANY_SINGLE_ZONE"},
        "update_policy": {"instance_redistribution_type": "NONE"},
    }
    there, group = {**PROJECT, "region": REGION}, compute.group_fields("wide") | placement
    compute.finish(groups.insert_unary(**there, instance_group_manager_resource=group))
    named = {**there, "instance_group_manager": "wide"}
    until(lambda: groups.get(**named).status.is_stable, "the group to fill")
    lost, _ = groups.list_managed_instances(**named)
    assert "/zones/us-central1-ai1a/" in lost.instance
    user.emulator.preempt(lost.name, notice=False)
    counts = groups.get(**named).status.current_instance_statuses
    assert (counts.running, counts.terminated) == (1, 1)

    user.emulator.preempt("wide")  # the rest, which are deleted during their notice
    compute.finish(groups.delete_unary(**named))
    compute.delete_sources("wide")
    assert not compute.left("wide")


async def test_a_spot_tpu_vm_knows_its_shape_and_is_deleted_when_preempted(user, compute):
    scheduling = SPOT | {"instance_termination_action": "DELETE"}
    disks = [boot_disk(FAMILIES + "ubuntu-accel-2404-amd64-tpu-tpu7x")]
    compute.finish(compute.insert("solo", "tpu7x-standard-4t", disks=disks, scheduling=scheduling))
    async with compute.ssh("solo") as shell:
        assert await shell.output(f"{METADATA}/instance/attributes/accelerator-type") == "tpu7x-8"
        await shell.service("hold", 'IFS=; set -- $TPUDECK_DEVICES; exec 3< "$1"; ready; sleep 600')
        _, metrics = await shell.connection.open_connection("localhost", 8431)
        metrics.close()
    with pytest.raises(EmulatorError, match="Did you mean solo"):
        user.emulator.preempt("sollo")
    user.emulator.preempt("solo", notice=False)
    assert user.emulator.preempted_at("solo") and not compute.left("solo")

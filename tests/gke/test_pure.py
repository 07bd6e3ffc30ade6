"""What needs no cluster."""

import os
import signal
import subprocess
import sys

import msgspec
import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.kube import shapes
from tpudeck import AuthError, InvalidInput, WorkloadSpec
from tpudeck.cloud.gke import hardware, jobset_slices, kubeconfig, manifest, objects
from tpudeck.cloud.gke.client import Client
from tpudeck.errors import CloudUnavailable
from tpudeck.model.workloads import NANO
from tpudeck.workloads.log_positions import Position, Reader

CONTEXT = kubeconfig.Context(
    "gke_p_us-east5_c", "p", "us-east5", "c", (), kubeconfig.Server(""), kubeconfig.User()
)


def test_kubeconfigs_are_merged_as_kubectl_does_and_renamed_contexts_count(tmp_path, monkeypatch):
    def entries(kind, **named):
        return {f"{kind}s": [{"name": name, kind: entry} for name, entry in named.items()]}

    ours, first, second = "gke_p_us-east5_lab", tmp_path / "first", tmp_path / "in" / "second"
    short = {"cluster": ours, "user": "me", "namespace": "vision"}
    home = {"cluster": "minikube"}
    first.write_text(
        yaml.safe_dump(
            {"current-context": "short", **entries("context", short=short, home=home)}
            | entries(
                "cluster", minikube={"server": "https://home"}, **{ours: {"server": "https://new"}}
            )
        )
    )
    second.parent.mkdir()
    orphan = {"cluster": "gke_p_us-east5_removed"}
    second.write_text(
        yaml.safe_dump(
            entries("context", **{ours: {"cluster": ours}}, orphan=orphan)
            | entries("cluster", **{ours: {"server": "https://old"}})
            | entries("user", me={"exec": {"command": "bin/plugin", "args": None, "env": None}})
        )
    )
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", first, second]))
    )
    (found,) = kubeconfig.parse(kubeconfig.contents())
    assert (found.name, found.project, found.location, found.cluster) == (
        "short",
        "p",
        "us-east5",
        "lab",
    )
    assert (found.server.server, found.namespaces) == ("https://new", ("vision", "default"))
    assert found.user.exec.command == str(second.parent / "bin/plugin")
    second.write_text("contexts: [gke_")
    with pytest.raises(AuthError, match="second is not a valid kubeconfig"):
        kubeconfig.parse(kubeconfig.contents())


def test_someone_without_gke_loads_no_client_and_is_told_nothing(tmp_path):
    (config := tmp_path / "config").write_text("contexts: [{name: minikube, context: {}}]")
    script = (
        "import asyncio, sys, tpudeck.fleet, tpudeck_tui.cli.workload\n"
        "from tpudeck.cloud.gke.provider import Gke\n"
        "listing = asyncio.run(Gke().list_slices('p'))\n"
        "print(listing.consulted, listing.notices, {'aiohttp', 'yaml'} & {*sys.modules})"
    )
    env = os.environ | {"KUBECONFIG": str(config)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"False () set()\n"


@pytest.mark.parametrize(
    ("asked", "topology", "expected"),
    [
        ("v5litepod-256", None, ("v5litepod-256", "tpu-v5-lite-podslice", "16x16", 64)),
        ("v5p-32", None, ("v5p-32", "tpu-v5p-slice", "2x2x4", 4)),
        ("v5p-1024", None, ("v5p-1024", "tpu-v5p-slice", "8x8x8", 128)),
        ("v5p-2048", None, ("v5p-2048", "tpu-v5p-slice", "8x8x16", 256)),
        ("v4-512", "4x4x16", ("v4-512", "tpu-v4-podslice", "4x4x16", 64)),
        ("v6e-1", None, ("v6e-1", "tpu-v6e-slice", "1x1", 1)),
        ("tpu7x-256", None, ("tpu7x-256", "tpu7x", "4x4x8", 32)),
        ("tpu7x-4x4x8", None, ("tpu7x-256", "tpu7x", "4x4x8", 32)),
        ("tpu7x", "4x4x4", ("tpu7x-128", "tpu7x", "4x4x4", 16)),
        ("ct6e-standard-8t", "2x4", ("v6e-8", "tpu-v6e-slice", "2x4", 1)),
        ("a3-megagpu-8g", None, ("h100-mega-80gb-8", "nvidia-h100-mega-80gb", None, 1)),
        ("tpu7x-standard-4t", None, "Add its slice's: --topology"),
        ("tpu7x-standard-4t", "3x3x3", "has no topology '3x3x3'"),
        ("v6e-16", "8x8", "has 16 chips"),
        ("h100-80gb-9", None, "Did you mean h100-80gb-"),
        ("l4-1", "2x2", "no topology"),
        ("v3-8", None, "v4 or later"),
    ],
)
def test_every_tools_spelling_of_an_accelerator(asked, topology, expected):
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            hardware.demand(asked, topology)
    else:
        demand = hardware.demand(asked, topology)
        assert (demand.name, demand.kind, demand.topology, demand.hosts) == expected


def _read(jobset):
    return jobset_slices.read(CONTEXT, msgspec.convert(jobset, objects.JobSet), [], {})


def test_only_accelerators_are_counted_and_an_unknown_one_has_no_borrowed_name():
    jobset = shapes.xpk("pathways", slices=3)
    jobs = jobset["spec"]["replicatedJobs"]
    head = {"spec": {"template": {"spec": {"containers": [{"name": "main", "args": ["run"]}]}}}}
    jobs.insert(0, {"name": "head", "template": head})
    slice = _read(jobset)
    assert (slice.hardware, slice.hosts, slice.workload.workers) == ("3xv5litepod-16", 12, 13)
    assert (slice.workload.command, slice.ref.region) == ("run", "us-east5")

    pod = jobs[1]["template"]["spec"]["template"]["spec"]
    pod["nodeSelector"] |= {shapes.TPU_KIND: "tpu9", "cloud.google.com/gke-provisioning": "spot"}
    assert (_read(jobset).accelerator, _read(jobset).pricing) == ("tpu9-16-chips", "spot")
    pod["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 2}}
    pod["nodeSelector"] = {hardware.GPU_KIND: "nvidia-h100-80gb", hardware.MACHINE: "a3-highgpu-8g"}
    assert _read(jobset).hardware == "12xa3-highgpu-2g"  # its share of each machine
    del jobs[1]
    assert _read(jobset) is None


def test_a_workload_that_its_queue_gave_up_is_not_promised_a_start():
    jobset = shapes.xpk("spent")
    jobset["spec"]["suspend"] = True
    evicted = objects.Condition("Evicted", "True", "DeactivatedDueToRequeuingLimitExceeded")
    ticket = objects.KueueWorkload(status=objects.Conditions((evicted,)))
    slice = jobset_slices.read(CONTEXT, msgspec.convert(jobset, objects.JobSet), [], {}, ticket)
    assert slice.workload.eviction.action == "stop"


async def test_a_busy_server_is_asked_again_a_few_times(monkeypatch):
    monkeypatch.setattr("tpudeck.cloud.gke.client._PAUSES", (0, 0))
    answers = [429, 429, 200, 429, 429, 429, 200]

    async def answer(_):
        return web.json_response({"message": "too many requests"}, status=answers.pop(0))

    async with RawTestServer(answer) as server:
        where, who = kubeconfig.Server(str(server.make_url(""))), kubeconfig.User(token="t")
        context = msgspec.structs.replace(CONTEXT, server=where, user=who)
        await (client := Client(context)).send("GET", "/version")
        with pytest.raises(CloudUnavailable, match="too many requests"):
            await client.send("GET", "/version")
        await client.close()
    assert answers == [200]


def test_a_jobset_is_submitted_again_without_what_its_admission_added():
    submitted = shapes.xpk("again")
    submitted["metadata"]["namespace"] = "default"
    for remembers in (False, True):
        stored = yaml.safe_load(
            yaml.safe_dump(manifest.with_last_applied(submitted) if remembers else submitted)
        )
        stored["metadata"] |= {"uid": "1", "resourceVersion": "2"}
        stored["spec"]["suspend"], stored["status"] = False, {"terminalState": "Failed"}
        pod = stored["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        pod["metadata"]["labels"]["kueue.x-k8s.io/podset"] = "slice-job"
        pod["metadata"]["labels"]["kueue.x-k8s.io/cluster-queue-name"] = "cluster-queue"
        pod["spec"]["nodeSelector"]["autoscaling.gke.io/provisioning-request"] = "spent"
        assert manifest.as_submitted(stored) == submitted


def submitted(kind="tpu7x-32", command="true", **options):
    """The job's name, its pod, and the pod's plain variables."""
    spec = WorkloadSpec("titan", "image", command, kind, **options)
    jobset = manifest.build(spec, manifest.Placement(hardware.demand(kind, None), "d"), "ada")
    (job,) = jobset["spec"]["replicatedJobs"]
    pod = job["template"]["spec"]["template"]["spec"]
    return job["name"], pod, {v["name"]: v.get("value") for v in pod["containers"][0]["env"]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"env": {"WORKERS_0_HOSTNAME": "titan-main-job-0-0.titan"}},
        {"env": {"WORKERS_0_HOSTNAME": "titan-slice-job-0-0.titan"}},
    ],
)
def test_a_recipe_for_gcluster_or_xpk_meets_at_a_host_that_exists(options):
    job, _, env = submitted(**options)
    assert env["WORKERS_0_HOSTNAME"] == env["MASTER_ADDR"] == f"titan-{job}-0-0.titan"


def test_a_command_may_put_gclusters_host_name_together_itself():
    assert submitted(command="torchrun --rdzv_endpoint=$NAME-main-job-0-0.$NAME")[0] == "main-job"


def test_pods_with_a_service_account_stay_off_the_host_network_which_would_bypass_it():
    assert submitted()[1]["hostNetwork"]
    assert not {"hostNetwork", "dnsPolicy"} & submitted(service_account="trainer")[1].keys()
    assert submitted(service_account="trainer", host_network=True)[1]["hostNetwork"]
    assert "hostNetwork" not in submitted(host_network=False)[1]


@pytest.mark.parametrize("kind", ["v5p-8", "v6e-4", "tpu7x-8"])
def test_slices_of_one_host_make_no_multislice(kind):
    with pytest.raises(InvalidInput, match="one larger slice"):
        submitted(kind, slices=2)


def test_the_command_keeps_its_status_and_has_time_to_save_on_sigterm():
    def started(command, kind="v6e-4"):
        spec, demand = WorkloadSpec("x", "image", command, kind), hardware.demand(kind, None)
        jobset = msgspec.convert(
            manifest.build(spec, manifest.Placement(demand, "d"), "ada"), objects.JobSet
        )
        words = jobset.spec.replicated_jobs[0].pod.spec.containers[0].command
        expanded = [word.replace("$$", "$") for word in words]  # as the kubelet does
        return subprocess.Popen(expanded, stdout=subprocess.PIPE, text=True, start_new_session=True)

    with started("test $$ -gt 0 && exit 7") as failing:
        assert failing.wait() == 7
    with started("printenv LD_LIBRARY_PATH", "l4-1") as gpu:
        assert gpu.stdout.read().endswith("/usr/local/nvidia/lib64\n")
    saver = "trap 'sleep 0.3; echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    with started(f'bash -c "{saver}"; echo never') as shell:
        assert shell.stdout.readline() == "ready\n"
        shell.send_signal(signal.SIGTERM)
        assert shell.wait() == 143
        os.set_blocking(shell.stdout.fileno(), False)
        assert shell.stdout.read() == "saved\n"


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, NANO // 3, 2 * NANO]), st.sampled_from([0, 999]))),
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 12))),
)
def test_however_its_streams_break_each_line_is_read_once(gaps, streams):
    clock, log, place, read, written = 10 * NANO, [], Position(), [], 0
    for gap, late in gaps:  # stdout and stderr can pass each other
        clock += gap
        log.append((clock - late, f"line {len(log)}"))
    for more, cut in [*streams, (len(log), None)]:
        written += more
        answer = [line for line in log[:written] if line[0] >= place.since * NANO]
        read += Reader(place, 1).take(answer[:cut])
        place = msgspec.json.decode(msgspec.json.encode(place), type=Position)
    assert [(r[0], r[4]) for r in read] == list(enumerate((text for _, text in log), 1))


def test_a_log_that_was_rotated_meanwhile_says_so():
    Reader(place := Position(), 1).take([(5 * NANO, "a")])
    note, line = Reader(place, 1).take([(9 * NANO, "z")])
    assert (note[3], line[4]) == ("tpudeck", "z") and "may be missing" in note[4]

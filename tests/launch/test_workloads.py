"""A workload's credentials, and the truth of its exit status."""

import base64
import json
import subprocess

import pytest

from tpudeck import Conflict, InvalidInput, WorkloadSpec
from tpudeck.cloud.gke import hardware, manifest

TOKEN = "hf_" + "aB3" * 11
SECRETS = "/api/v1/namespaces/default/secrets"


def container(jobset):
    pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    return pod["spec"]["containers"][0]


@pytest.mark.parametrize(("command", "status"), [("false | tee", 1), ("yes | head -1 && true", 0)])
def test_a_crash_behind_a_pipe_fails_and_a_closed_pipe_does_not(command, status):
    place = manifest.Placement(hardware.demand("v5litepod-4", None), "default")
    jobset = manifest.build(WorkloadSpec("job", "image", command, "v5litepod-4"), place, "me")
    assert subprocess.run(container(jobset)["command"], capture_output=True).returncode == status


async def test_a_credential_is_in_a_secret_that_follows_the_jobset(kube, fleet):
    def secrets():
        items = kube.call("GET", SECRETS)["items"]
        return [item for item in items if item["metadata"]["name"].startswith("tokened-")]

    kube.add_pool("tpu-v5-lite-podslice", "2x2", 1)
    spec = WorkloadSpec("tokened", "image", "train", "v5litepod-4", env={"HF_TOKEN": TOKEN})
    with pytest.raises(InvalidInput, match="credential in the command"):
        await fleet.workloads.create(WorkloadSpec("x", "image", f"login {TOKEN}", "v5litepod-4"))
    assert TOKEN not in json.dumps(await fleet.workloads.dry_run(spec))
    await fleet.workloads.create(spec)
    with pytest.raises(Conflict, match="already"):
        await fleet.workloads.create(spec)
    first = kube.jobset("tokened")["metadata"]["uid"]
    assert secrets()[0]["metadata"]["ownerReferences"][0]["uid"] == first

    await fleet.recreate("tokened")
    (secret,), jobset = secrets(), kube.jobset("tokened")
    assert TOKEN not in json.dumps(jobset)
    assert base64.b64decode(secret["data"]["HF_TOKEN"]).decode() == TOKEN
    assert secret["metadata"]["ownerReferences"][0]["uid"] == jobset["metadata"]["uid"] != first
    (variable,) = (each for each in container(jobset)["env"] if each["name"] == "HF_TOKEN")
    assert variable["valueFrom"]["secretKeyRef"]["name"] == secret["metadata"]["name"]

    kube.admit("tokened")
    kube.print(kube.pods("tokened")[0], f"using {TOKEN}")
    assert "using ***" in [line.text async for batch in fleet.logs("tokened") for line in batch]

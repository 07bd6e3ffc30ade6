"""JobSets with the shapes that xpk 1.16 and Cluster Toolkit's gcluster give theirs."""

TPU_KIND = "cloud.google.com/gke-tpu-accelerator"
TOPOLOGY = "cloud.google.com/gke-tpu-topology"
IMAGE = "gcr.io/lab/maxtext-runner"


def _jobset(name, label, queue, job, slices, hosts, pod, failure_policy, **more):
    spec = {"parallelism": hosts, "completions": hosts, "backoffLimit": 0, **more}
    pod = {"restartPolicy": "Never", "hostNetwork": True, **pod}
    spec["template"] = {"metadata": {"labels": {label: name}}, "spec": pod}
    fail_at_once = {
        "name": "failurePolicyRule0",
        "action": "FailJobSet",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {
            "name": name,
            "labels": {label: name, "kueue.x-k8s.io/queue-name": queue},
            "annotations": {
                "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
            },
        },
        "spec": {
            "ttlSecondsAfterFinished": 43200,
            "failurePolicy": {"rules": [fail_at_once], **failure_policy},
            "replicatedJobs": [{"name": job, "replicas": slices, "template": {"spec": spec}}],
        },
    }


def xpk(name, slices=1, topology="4x4", hosts=4, max_restarts=0, image=IMAGE):
    """On v5e. Most exit statuses fail it for good, and those of signals restart it."""
    script = "date;\n(python3 train.py steps=100) & PID=$!;\nwait $PID;\nexit $?\n"
    container = {
        "name": "jax-tpu",
        "image": image,
        "command": ["bash", "-c", script],
        "resources": {"limits": {"google.com/tpu": 4}},
    }
    pod = {
        "nodeSelector": {TPU_KIND: "tpu-v5-lite-podslice", TOPOLOGY: topology},
        "priorityClassName": "medium",
        "containers": [container],
    }
    codes = {"containerName": "jax-tpu", "operator": "NotIn", "values": [42, *range(127, 256)]}
    policy = {"rules": [{"action": "FailJob", "onPodConditions": [], "onExitCodes": codes}]}
    label, restarts = "xpk.google.com/workload", {"maxRestarts": max_restarts}
    return _jobset(
        name,
        label,
        "multislice-queue",
        "slice-job",
        slices,
        hosts,
        pod,
        restarts,
        podFailurePolicy=policy,
    )


def gcluster(name, topology="4x4x8", hosts=32, max_restarts=1):
    """On TPU7x, where each pod has two containers, with two chips each."""
    containers = [
        {
            "name": f"workload-container-{number}",
            "image": IMAGE,
            "command": ["/bin/bash", "-c", "python3 src/MaxText/train.py steps=30"],
            "resources": {"limits": {"google.com/tpu": "2"}},
        }
        for number in (1, 2)
    ]
    pod = {"nodeSelector": {TPU_KIND: "tpu7x", TOPOLOGY: topology}, "containers": containers}
    label, restarts = "gcluster.google.com/workload", {"maxRestarts": max_restarts}
    return _jobset(name, label, "multislice-queue", "main-job", 1, hosts, pod, restarts)

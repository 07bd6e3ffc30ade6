"""Have the release write every stored format into the folder that is named after it.

    eval "$(.ci/tools)"; .venv/bin/python tests/upgrade/freeze.py

The script starts itself again with the release's sources, emulator and test helpers in place of
today's. `written/` holds the files that a user types. Everything else in the folder is the output,
which is committed once and never changed: a new release gets a new folder.
"""

import json
import os
import shutil
import sqlite3
import sys
import time
from pathlib import Path
from urllib.parse import quote

import frozen
import msgspec
import release
from frozen import BUCKET, FROZEN

WORK = Path("/tmp/tpudeck-frozen")  # records hold absolute paths, which should name nobody's files
ZONE = "us-central2-b"
HOST_FILES = ("agent", "job", "outcome", "courier", "synced", "unpacked", "set-up", "meter")


def train(lab, code):
    """Leave runs that have ended, that train and that recover, with and without a bucket."""

    def run(name, then, *flags):
        lab("run", name, f"bash train.sh '{then}'", "--sync", code, "--replace", *flags)

    def reaches(name, step):
        lab.status_when(lambda run: run["step"] == step, f"step {step}", name, timeout=200)
        time.sleep(2)  # for the lines that follow the step

    lab("keeper", "deploy", "--bucket", f"gs://{BUCKET}", "--zone", ZONE, "--yes")
    lab.up("ended", "v4-8", "--on-demand")
    run("ended", "true")
    lab("wait", "ended")
    run("ended", 'python3 -c "int(None)"', "--retries", "0")
    lab("wait", "ended", expect=1)
    lab("down", "ended", "--yes")

    (code / "edited.txt").write_text("in a second layer\n")
    lab.up("live", "v4-16")
    flags = ["--budget", "500", "--env", "SEED=7", "--setup", "echo set up", "--retries", "5"]
    run("live", "sleep 9999", *flags, "--collect", "edited.txt", "--collect-to", WORK)
    lab.up("shared", "v4-16")
    run("shared", "true", "--bucket", f"gs://{BUCKET}")
    lab("wait", "shared")
    run("shared", "sleep 9999", "--bucket", f"gs://{BUCKET}", "--budget", "300", "--setup", "true")
    for name, step in ("live", 5), ("shared", 10):
        reaches(name, step)
        lab.emulator.preempt(name)
        reaches(name, step + 5)

    lab("up", "evicted", "--gpu", "a100:2", "--zone", "us-central1-a", "--disk-size", "200")
    run("evicted", "sleep 9999")
    reaches("evicted", 5)
    lab.emulator.fault("stockout", 3600, zone="us-central1-a")
    lab.emulator.preempt("evicted")
    lab.status_when(lambda run: "resources" in run["reason"], "a failed recovery", "evicted")


def run_workload(lab, kube):
    kube.add_pool("tpu-v5-lite-podslice", "2x4", 1, each=8)
    flags = (
        "--cluster lab --name pods --tpu-type v5litepod-8 --image gcr.io/p/runner --command true"
    )
    lab("workload", "create", *flags.split())
    (pod,) = kube.pods("pods")
    kube.print(pod, *(f"step {step} | loss {20 - step}.5" for step in range(1, 6)))
    lab.status_when(lambda run: run["step"] == 5, "the workload's steps", "pods")
    kube.exit(pod, 0)
    lab("wait", "pods")


def copy_home(home):
    """All but its SSH key, its locks and its caches."""
    skipped = shutil.ignore_patterns("locks", "*.memo")
    shutil.copytree(home / "store", FROZEN / "home/store", ignore=skipped)
    sqlite3.connect(home / "state.db").execute("PRAGMA wal_checkpoint(TRUNCATE)").connection.close()
    for name in ("state.db", "state.tables"):
        shutil.copy(home / name, FROZEN / "home")


def copy_bucket(emulator):
    """All but the bundles, which are plain archives of the release's sources."""
    objects = f"storage/v1/b/{BUCKET}/o"
    listing = frozen.storage(emulator, "GET", objects).json()
    assert "nextPageToken" not in listing
    for name in (item["name"] for item in listing["items"] if "/bundles/" not in item["name"]):
        (path := FROZEN / "bucket" / name.removeprefix("tpudeck/")).parent.mkdir(
            parents=True, exist_ok=True
        )
        url = f"{objects}/{quote(name, safe='')}?alt=media"
        path.write_bytes(frozen.storage(emulator, "GET", url).content)


def copy_hosts(emulator):
    for root in emulator.directory.glob("hosts/*/home/*/.tpudeck"):
        memory = root / "agent.json"
        run = json.loads(memory.read_text())["run"] if memory.exists() else None
        if run and run["name"] == "shared":
            kept = FROZEN / f"worker-{run['worker']}"
            shutil.copytree(root / "journals", kept / "journals")
            for path in (root / f"{name}.json" for name in HOST_FILES):
                shutil.copy(path, kept)


def save(name, content):
    (FROZEN / name).write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n")


def save_readings_of_written_files():
    from tpudeck import Settings, runfiles
    from tpudeck.spend import terms_file

    shutil.copytree(FROZEN / "written", written := WORK / "written")
    os.environ["TPUDECK_HOME"] = str(written)
    settings = {key: value for key, value in vars(Settings.load()).items() if key != "home"}
    run = runfiles.load(written / "run.toml", ["data=gs://my-lab/c4", "size=large"])
    terms = terms_file.read(written / "spend.toml")
    save("readings.json", {"settings.toml": settings, "spend.toml": terms, "run.toml": run})


def freeze():
    from tests.emulator.user import User
    from tests.support.cloud import running_emulator
    from tests.support.kube import server
    from tests.support.kube.cluster import Kube, furnish
    from tests.support.lab import Lab

    save_readings_of_written_files()
    (WORK / "kube").mkdir()
    (api := server.Server(WORK / "kube")).start()
    try:
        furnish(api)
        with running_emulator(WORK / "cloud") as emulator:
            kube = Kube(api, WORK, emulator.env["CLOUDSDK_CORE_PROJECT"])
            os.environ.update(emulator.env)
            os.environ.update(KUBECONFIG=str(kube.config), CLOUDSDK_CORE_ACCOUNT="ada@example.com")
            lab, home = Lab(emulator), emulator.directory / "home"
            shutil.copy(FROZEN / "written/spend.toml", home)
            with frozen.clock_at(time.time() - 2 * 86400):
                frozen.command("prices", "v4-8")
            emulator.fault("billing-off", 3600)  # stale prices, and a failure to renew them
            try:
                train(lab, WORK / "written/code")
                run_workload(lab, kube)
                time.sleep(35)  # for the hosts' next upload, and the deployed keeper's next look
                for question in frozen.QUESTIONS["ada"]:
                    lab(*question.split())
                # It stores its sums only for a long ledger.
                eager = "from tpudeck.spend import book; book._STORE_AFTER = 0"
                frozen.command("cost", "--period", "all", first=eager)
            finally:
                lab.stop_keeper()
                kube.close()
            (FROZEN / "time").write_text(f"{time.time():.0f}\n")
            copy_home(home)
            copy_bucket(emulator)
            copy_hosts(emulator)
            instances = User(emulator).discover("compute").instances()
            vm = instances.get(project=kube.project, zone="us-central1-a", instance="evicted")
            items = {item["key"]: item["value"] for item in vm.execute()["metadata"]["items"]}
            (FROZEN / "tpudeck-recipe").write_text(items["tpudeck-recipe"])
    finally:
        api.stop()
    os.environ["KUBECONFIG"] = str(WORK / "no-cluster")
    for person in frozen.QUESTIONS:
        save(f"answers-to-{person}.json", frozen.answers(WORK / person, person))


def start_again_as_the_release():
    WORK.mkdir()
    for path in FROZEN.iterdir():
        if path.name != "written":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    sources = WORK / "release"
    env = {k: v for k, v in os.environ.items() if not k.startswith(("CLOUDSDK_", "TPUDECK_"))}
    env |= {
        "PYTHONPATH": os.pathsep.join([release.unpack(sources), str(sources)]),
        "LOOPBACK_GUARD_LOG": str(WORK / "off-loopback"),
        "CLOUDSDK_CONFIG": str(WORK / "gcloud"),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "GCE_METADATA_HOST": "127.0.0.1:9",
        "NO_GCE_CHECK": "true",
        "UV_OFFLINE": "1",
    }
    os.execve(sys.executable, [sys.executable, __file__, "as-the-release"], env)


if __name__ == "__main__":
    if sys.argv[1:] != ["as-the-release"]:
        start_again_as_the_release()
    try:
        freeze()
    finally:
        shutil.rmtree(WORK)

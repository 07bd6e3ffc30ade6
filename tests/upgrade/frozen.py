"""The files that the release stored, and the questions that it and today's code both answer."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import requests

FROZEN = Path(__file__).with_name("edc6a19")
BUCKET = "emulated-bucket"
SLICES = ("ended", "live", "shared", "evicted", "pods")
QUESTIONS = {
    "ada": [
        *(f"logs {name} --all --no-follow" for name in SLICES),
        *(f"{verb} {name}" for verb in ("metrics", "why") for name in SLICES),
        "history",
        "cost --period all",
        "cost --period all --by run",
    ],
    # A teammate, who has the bucket alone.
    "bob": ["logs shared --all --no-follow", "metrics shared", "history", "cost --period all"],
}


def clock_at(moment):
    """Within this, the Python processes that start believe that it is that time."""
    path = f"{Path(__file__).with_name('clock')}{os.pathsep}{os.environ['PYTHONPATH']}"
    return mock.patch.dict(os.environ, PYTHONPATH=path, CLOCK_SHIFT=str(moment - time.time()))


def command(*words, env=None, first="pass"):
    """Return what tpudeck prints, in a new process that runs the statement `first` first."""
    program = f"{first}; from tpudeck_tui.cli import main; main()"
    arguments = [sys.executable, "-P", "-c", program, *map(str, words)]
    done = subprocess.run(arguments, env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, f"{words} gave {done.returncode}:\n{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


def storage(emulator, method, path, **options):
    token = Path(emulator.env["CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"]).read_text()
    root = emulator.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"].partition("/storage/")[0]
    headers = {"Authorization": f"Bearer {token}"}
    reply = requests.request(method, f"{root}/{path}", headers=headers, timeout=60, **options)
    reply.raise_for_status()
    return reply


def fill_bucket(emulator):
    for path in sorted((FROZEN / "bucket").rglob("*")):
        if path.is_file():
            name = f"tpudeck/{path.relative_to(FROZEN / 'bucket')}"
            query = {"uploadType": "media", "name": name}
            upload = f"upload/storage/v1/b/{BUCKET}/o"
            storage(emulator, "POST", upload, params=query, data=path.read_bytes())


def answers(folder, person):
    """Ask that person's questions a minute after the files were frozen, with every slice gone."""
    from tests.support.cloud import running_emulator  # the release's own, when it is asked

    home, found = folder / "home", {}
    own = {"TPUDECK_HOME": str(home), "CLOUDSDK_CORE_ACCOUNT": f"{person}@example.com"}
    if person == "ada":
        shutil.copytree(FROZEN / "home", home)
    else:
        home.mkdir(parents=True)
        own["TPUDECK_BUCKET"] = f"gs://{BUCKET}"
    shutil.copy(FROZEN / "written/spend.toml", home)
    moment = float((FROZEN / "time").read_text()) + 60
    with clock_at(moment), running_emulator(folder / "cloud") as emulator:
        fill_bucket(emulator)
        emulator.fault("billing-off", 3600)  # so that the prices are the stored ones
        for question in QUESTIONS[person]:
            printed = command(*question.split(), "--json", env=os.environ | emulator.env | own)
            if question.startswith("logs"):
                printed = f"[{','.join(printed.splitlines())}]"
            found[question] = json.loads(printed)
    return found


def lost(stored, read, where=""):
    """List each value of `stored` that `read` lacks or changes. `read` may have more fields."""
    if isinstance(stored, dict) and isinstance(read, dict):
        pairs = [(key, value, read.get(key, "nothing")) for key, value in stored.items()]
    elif isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        pairs = zip(range(len(stored)), stored, read, strict=True)
    else:
        return [] if stored == read else [f"{where}: {stored!r} became {read!r}"]
    return [loss for key, old, new in pairs for loss in lost(old, new, f"{where}/{key}")]

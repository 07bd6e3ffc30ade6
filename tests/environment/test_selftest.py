import json
import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.library.values import SLICE
from tests.support.waiting import until
from tpudeck import Settings, TpudeckError
from tpudeck.model.checks import Check
from tpudeck.selftest import report, trial

SELFTEST = ("selftest", "--zone", "us-east5-b")


def test_it_shows_the_cost_tries_everything_and_leaves_nothing(lab):
    assert "Add --yes" in lab(*SELFTEST, expect=1).stderr
    assert not lab.requests("POST")

    done = lab(*SELFTEST, "--yes", "--json")
    assert "It costs $1.40 an hour" in done.stderr
    found = json.loads(done.stdout)
    passed = [check["name"] for check in found["checks"] if check["ok"]]
    assert passed == [
        "preflight",
        "create",
        "ssh",
        "jax",
        "run",
        "logs",
        "restart",
        "recovery",
        "queue",
        "delete",
    ]
    assert (found["accelerator"], found["cleaned_up"]) == ("v6e-1", True)
    assert len(lab.requests("POST")) == 2 and lab.json("list") == []
    assert "shows its labels and metadata" in done.stdout
    assert "emulated-project" not in done.stdout


def test_it_deletes_a_slice_that_was_still_being_created_however_often_it_is_interrupted(lab):
    lab.emulator.fault("slow-create", 5)
    command = [sys.executable, "-m", "tpudeck_tui", *SELFTEST, "--yes"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as test:
        until(lambda: lab.requests("POST"), "the request")
        test.send_signal(signal.SIGHUP)
        next(line for line in test.stderr if "Trying: delete" in line)
        test.send_signal(signal.SIGINT)
        printed, _ = test.communicate()
    assert test.returncode == 1
    assert "It was interrupted." in printed and "Nothing is left of it." in printed
    assert lab.json("list") == []


def test_nothing_private_is_left_in_a_report(tmp_path):
    settings = Settings(tmp_path, "acme-lab", ssh_user="ada", bucket="gs://acme-runs/x")
    told = (
        "ada@acme.org and ada may not use projects/acme-lab or 123456789012, nor gs://acme-runs/x"
        " (acme-runs) from 34.1.2.3:22 or 2600:1900:4000::1 with /home/ada/.ssh/id and ya29.a0Af-x,"
        " says https://hooks.example.org/T0/s3cret. It needs roles/tpu.admin in us-east5-b."
    )
    (check,) = report.scrubbed([Check("x", False, told, told)], report.private_words(settings))
    for private in ("ada", "acme", "123456", "34.1", "2600", "home", "a0Af", "s3cret"):
        assert private not in check.detail + check.fix
    assert "It needs roles/tpu.admin in us-east5-b." in check.detail


def test_a_queued_node_that_shows_no_labels_or_metadata_fails_the_test():
    with pytest.raises(TpudeckError, match="no labels and no metadata"):
        trial.read_back(replace(SLICE, labels={}), had_metadata=True)
    with pytest.raises(TpudeckError, match="shows no metadata"):
        trial.read_back(SLICE, had_metadata=True)
    assert "given no metadata" in trial.read_back(SLICE, had_metadata=False)

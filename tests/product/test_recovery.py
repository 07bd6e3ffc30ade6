"""A preempted run comes back by itself, and a deleted one does not."""

import re
import shutil

import pytest

from tests.emulator.user import User, finish
from tests.support.lab import STEPPER, ZONE
from tests.support.waiting import until

TRAIN = (
    "python -m tpudeck_trainer steps=60 checkpoint_period=25 min_step_seconds=0.1"
    ' base_output_directory="$BUCKET_MOUNT" run_name='
)


def digests(lines):
    found = [re.fullmatch(r"finished step 60 \| digest (\w+)", line["text"]) for line in lines]
    return [match[1] for match in found if match]


@pytest.mark.timeout(900)  # JAX compiles three times, on every worker
def test_training_preempted_mid_run_finishes_with_the_uninterrupted_digest(lab):
    lab.up()
    lab("run", "box", "! env -u PYTHONPATH python -c 'import tpudeck_trainer'")
    lab("wait", "box")  # the hosts have none of tpudeck's packages, so the bundle must bring it

    lab("run", "box", TRAIN + "undisturbed")
    lab("wait", "box")
    undisturbed = digests(lab.logs())

    lab("run", "box", TRAIN + "preempted")
    before = lab.status_when(lambda run: (run["step"] or 0) >= 3, "the first steps")
    lab.emulator.preempt("box")
    until(lambda: len(lab.requests("POST")) == 2, "the keeper, alone, to ask for a new slice")
    lab("wait", "box")

    after, lines = lab.json("status", "box"), lab.logs()
    assert after["incarnation"] != before["incarnation"]
    assert after["run"]["attempt"] == 2
    last = max(
        int(x["text"].split()[1]) for x in lines if x["attempt"] == 1 and " | loss" in x["text"]
    )
    assert last < 60
    assert f"resumed from step {last}" in [x["text"] for x in lines if x["attempt"] == 2]
    assert len(undisturbed) == 2
    assert digests(lines) == undisturbed


@pytest.mark.parametrize("notice", [True, False])
def test_the_new_slice_and_its_run_are_as_the_old_ones_were(lab, tmp_path, notice):
    (code := tmp_path / "code").mkdir()
    (code / "version").write_text("first")
    lab.emulator.fault("unfamiliar-replies", 300)
    lab.up("box", "v4-16", "--internal-ips", "--service-account", "me@lab.iam.gserviceaccount.com")
    command = f'echo "$(cat version) $(cat made) $COLOUR $TPUDECK_ATTEMPT"; {STEPPER}'
    lab("run", "box", command, "--sync", code, "--setup", "echo up > made", "--env", "COLOUR=red")
    (code / "version").write_text("edited since")
    old = lab.json("status", "box")

    lab.emulator.preempt("box", notice=notice)
    new = lab.status_when(lambda run: (run["attempt"], run["state"]) == (2, "running"), "attempt 2")

    assert {w["address"] for w in old["workers"]}.isdisjoint(w["address"] for w in new["workers"])
    said = "first up red 2"
    until(lambda: [x["text"] for x in lab.logs()].count(said) == 2, "both workers to say so")
    first, second = (call["request"] for call in lab.requests("POST"))
    for key in ("acceleratorType", "runtimeVersion", "labels", "metadata", "schedulingConfig"):
        assert second[key] == first[key]
    assert second["serviceAccount"] == first["serviceAccount"]
    assert not second["networkConfig"].get("enableExternalIps")


def test_recovery_outlasts_a_stock_out_and_a_restarted_keeper(lab):
    lab.up()
    lab("run", "box", STEPPER)
    lab.emulator.fault("stockout", 300)
    lab.emulator.preempt("box", notice=False)
    stuck = lab.status_when(lambda run: "capacity" in run["reason"], "the stock-out to show")
    assert stuck["run"]["state"] == "recovering"
    assert [entry["name"] for entry in lab.json("list")] == ["box"]

    lab("keeper", "stop")
    lab.emulator.fault("stockout", 0)
    assert lab.json("keeper", "status")["serving"] is False
    lab("keeper", "start")
    lab.status_when(lambda run: (run["attempt"], run["state"]) == (2, "running"), "attempt 2")


def test_deleting_a_slice_in_the_middle_of_its_recovery_ends_the_recovery(lab):
    lab.up()
    lab("run", "box", STEPPER)
    lab.emulator.fault("stockout", 300)
    lab.emulator.preempt("box", notice=False)
    lab.status_when(lambda run: "capacity" in run["reason"], "the stock-out to show")
    assert "being recreated" in lab("up", "box", "-a", "v4-16", "--zone", ZONE, expect=1).stderr
    lab("down", "box", "--yes")
    lab.emulator.fault("stockout", 0)
    assert lab.json("wait", "box", expect=1)["state"] == "stopped"
    assert lab.json("list") == []


def test_a_slice_that_someone_deleted_with_other_tools_is_not_brought_back(lab):
    lab.up()
    lab("run", "box", STEPPER)
    user = User(lab.emulator)
    finish(user.tpu.delete_node(name=f"{user.location(ZONE)}/nodes/box"))
    log = lab.emulator.directory / "home" / "keeper" / "log"
    until(lambda: "box: stopped" in log.read_text(), "the keeper to let go")
    assert lab.json("wait", "box", expect=1)["reason"] == "its slice was deleted"
    assert len(lab.requests("POST")) == 1


def test_an_outage_of_the_api_is_not_taken_for_a_lost_slice(lab):
    lab.up()
    lab("run", "box", STEPPER)
    before = lab.json("status", "box")
    lab.emulator.fault("api-errors", 300)
    lab.emulator.reboot("box", worker=1)  # a lost worker makes the keeper ask the cloud
    log = lab.emulator.directory / "home" / "keeper" / "log"
    until(lambda: "Could not look up box" in log.read_text(), "the keeper to meet the outage")
    lab.emulator.fault("api-errors", 0)
    after = lab.status_when(
        lambda run: (run["attempt"], run["state"]) == (2, "running"), "attempt 2"
    )
    assert after["incarnation"] == before["incarnation"]
    assert lab.requests("DELETE") == []


def test_without_recovery_a_preemption_fails_the_run(lab):
    lab.up()
    assert "--recover" in lab("run", "box", STEPPER, "--no-recover").stderr
    lab.emulator.preempt("box")
    assert "preempted" in lab("wait", "box", expect=1).stderr
    assert lab.json("status", "box")["state"] == "preempted"

    lab("restart", "box", "--recreate", "--yes")
    status = lab.json("status", "box")
    assert (status["state"], status["run"]["attempt"]) == ("ready", 2)


def slowly_recreated(lab):
    lab.up()
    lab("run", "box", STEPPER)
    until(lab.logs, "its first lines to be copied")
    lab.emulator.fault("slow-create", 300)
    lab.emulator.preempt("box", notice=False)
    until(lambda: len(lab.requests("POST")) == 2, "the keeper to ask for a new slice")


def test_a_new_slice_that_someone_deletes_while_it_is_being_created_stays_deleted(lab):
    slowly_recreated(lab)
    user = User(lab.emulator)
    finish(user.tpu.delete_node(name=f"{user.location(ZONE)}/nodes/box"))
    assert lab.json("wait", "box", expect=1)["reason"] == "its slice was deleted"
    assert len(lab.requests("POST")) == 2


def test_killing_a_run_whose_new_slice_is_on_its_way_says_what_that_will_cost(lab):
    slowly_recreated(lab)
    assert "until `tpudeck down box`" in lab("kill", "box", "--yes").stderr
    lab.emulator.fault("slow-create", 0)
    until(lambda: lab.json("status", "box")["state"] == "ready", "the new slice")
    assert lab.json("status", "box")["run"]["state"] == "stopped"
    lab("restart", "box", "--recreate", "--yes")
    assert lab.json("status", "box")["run"] is None
    assert lab.logs()[0]["text"] == "attempt 1 starts"


def test_a_run_killed_while_its_slice_is_stopped_ends_when_the_slice_starts(lab):
    lab.up("box", "v4-8", "--on-demand")
    lab("run", "box", STEPPER)
    user = User(lab.emulator)
    node = {"name": f"{user.location(ZONE)}/nodes/box"}
    finish(user.tpu.stop_node(node))
    assert "when it is ready" in lab("kill", "box", "--yes").stderr
    finish(user.tpu.start_node(node))
    assert lab.json("wait", "box", expect=1)["state"] == "stopped"
    assert lab.json("status", "box")["workers"][0]["pid"] is None


def test_a_host_that_comes_back_with_an_empty_disk_is_given_the_run_again(lab):
    lab.up("box", "v4-8")
    lab("run", "box", 'if [ -e "$BUCKET_MOUNT/end" ]; then echo the end; else sleep 600; fi')
    lab("restart", "box", "--yes")
    (root,) = lab.emulator.directory.glob("hosts/*/home/*/.tpudeck")
    lab("keeper", "stop")
    # A live agent would write some of its state again.
    lab("ssh", "box", "sudo systemctl stop tpudeck-agent && sudo systemctl stop tpudeck-runner")
    (lab.bucket / "end").touch()
    shutil.rmtree(root)
    lab.emulator.reboot("box")
    lab("keeper", "start")
    assert lab.json("wait", "box")["attempt"] == 3
    assert "the end" in [line["text"] for line in lab.logs()]


def test_a_keeper_whose_login_has_gone_bad_says_so_through_the_run(lab, tmp_path, monkeypatch):
    lab.up()
    (token := tmp_path / "token").write_text("expired")
    with monkeypatch.context() as its_shell:
        its_shell.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", str(token))
        lab("keeper", "start")
    lab("run", "box", STEPPER)
    lab.emulator.preempt("box", notice=False)
    lab.status_when(lambda run: "gcloud auth login" in run["reason"], "the keeper's trouble")
    token.write_text((lab.emulator.directory / "token").read_text())
    lab.status_when(lambda run: (run["attempt"], run["state"]) == (2, "running"), "attempt 2")

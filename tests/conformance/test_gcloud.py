"""Real gcloud drives the emulator, and the cockpit takes over what it made."""

from tests.emulator.user import User
from tests.support.lab import ZONE
from tests.support.screen import row_of, shows
from tests.support.waiting import eventually, until
from tpudeck_tui.cockpit.app import Cockpit

HERE = f"--zone={ZONE}"
RUNTIME = "tpu-ubuntu2204-base"


def short_names(listed):
    return sorted(each["name"].rpartition("/")[2] for each in listed)


def test_it_creates_lists_describes_and_deletes_nodes_and_queued_resources(gcloud, lab):
    made = gcloud(f"tpus tpu-vm create solo --type=v4 --topology=2x2x2 --version={RUNTIME} {HERE}")
    assert (made["state"], made["acceleratorType"]) == ("READY", "v4-16")
    gcloud(
        f"tpus queued-resources create pair --node-count=2 --accelerator-type=v4-8 --spot "
        f"--runtime-version={RUNTIME} {HERE} --async"
    )
    user = User(lab.emulator)
    request = f"{user.location(ZONE)}/queuedResources/pair"
    until(lambda: user.http("GET", request).json()["state"]["state"] == "ACTIVE", "both slices")

    assert short_names(gcloud("tpus tpu-vm list --zone=-")) == ["pair-0", "pair-1", "solo"]
    assert gcloud(f"tpus tpu-vm describe pair-1 {HERE}")["multisliceNode"]
    assert short_names(gcloud(f"tpus queued-resources list {HERE}")) == ["pair"]
    assert gcloud(f"tpus queued-resources describe pair {HERE}")["state"]["state"] == "ACTIVE"

    # gcloud's own table takes the number of specs for the number of nodes.
    specs = gcloud(f"tpus queued-resources describe pair {HERE}")["tpu"]["nodeSpec"]
    assert [spec["nodeId"] for spec in specs] == ["pair-0", "pair-1"]
    assert [(row["name"], row["hosts"]) for row in lab.json("list")] == [("pair", 2), ("solo", 2)]

    gcloud(f"tpus queued-resources delete pair --force {HERE}")
    gcloud(f"tpus tpu-vm delete solo {HERE}")
    for collection in ("nodes", "queuedResources"):
        assert user.http("GET", f"{user.location('-')}/{collection}").json() == {}


def test_it_lists_instances(gcloud, lab):
    user = User(lab.emulator)
    image = "projects/debian-cloud/global/images/family/debian-12"
    body = {
        "name": "small",
        "machineType": f"zones/{ZONE}/machineTypes/e2-small",
        "disks": [{"boot": True, "initializeParams": {"sourceImage": image}}],
        "networkInterfaces": [{"network": "global/networks/default"}],
    }
    user.http("POST", f"../compute/v1/{user.project}/zones/{ZONE}/instances", json=body)
    assert short_names(gcloud("instances list")) == ["small"]


async def test_the_cockpit_opens_commands_and_deletes_a_slice_that_it_made(gcloud, lab, fleet):
    gcloud(f"tpus tpu-vm create theirs --accelerator-type=v4-16 --version={RUNTIME} {HERE} --async")
    app = Cockpit(fleet)
    async with app.run_test(size=(120, 30)) as pilot:
        await eventually(lambda: "ready" in row_of(app, "theirs"), "it to be listed as ready")
        await pilot.press("enter")
        await shows(app, "2 workers")
        await pilot.press("a")
        await shows(app, "Attach to theirs?")
        await pilot.press("y")
        await shows(app, "2 workers, all answering")
        await pilot.press("x", *"echo $((6*7))", "enter")
        await shows(app, "✓ workers 0-1 (2): exit 0 42")
        await pilot.press("escape", "escape", "ctrl+d")
        await shows(app, "Delete theirs?")
        await pilot.press(*"theirs", "enter")
        await shows(app, "No slices")
    assert [call["path"].rpartition("/")[2] for call in lab.requests("DELETE")] == ["theirs"]

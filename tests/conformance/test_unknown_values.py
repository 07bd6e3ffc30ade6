"""States, types and fields that Google adds later are shown, and break nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from tests.emulator.user import User, finish
from tests.support.lab import ZONE
from tests.support.screen import row_of, shows
from tpudeck import Fleet
from tpudeck_tui.cockpit.app import Cockpit

ENDPOINT = "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"
NEWER_NODE = {
    "state": "HIBERNATING",
    "health": "WOBBLY",
    "acceleratorType": "v9z-8",
    "acceleratorConfig": {"type": "V9Z", "topology": "2x2x2x2"},
    "cooling": {"kind": "LIQUID"},
}


def newer(fields):
    if "/nodes/" in fields.get("name", ""):
        return fields | NEWER_NODE
    if "/queuedResources/" in fields.get("name", ""):
        return fields | {"state": {"state": "NAPPING", "nappingData": {}}, "priority": 3}
    return fields


@pytest.fixture
def newer_api(lab, monkeypatch):
    """The emulator keeps to today's documents, so a relay in front of it plays tomorrow's API."""
    origin = lab.emulator.env[ENDPOINT].rstrip("/")

    class Relay(BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            got = requests.request(
                self.command, origin + self.path, data=sent, headers=dict(self.headers), timeout=30
            )
            self.send_response(got.status_code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(got.json(object_hook=newer)).encode())

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(ENDPOINT, f"http://127.0.0.1:{server.server_port}/")
        yield
        server.shutdown()


async def test_they_are_listed_opened_left_unpriced_and_deleted(lab, newer_api):
    user = User(lab.emulator)
    user.create("novel", "v4-8", ZONE)
    lab.emulator.fault("stockout", 300)
    finish(user.enqueue("pending"))

    listed = {entry["name"]: entry for entry in lab.json("list")}
    assert [listed[name]["state"] for name in ("novel", "pending")] == ["unknown", "unknown"]
    assert (listed["novel"]["accelerator"], listed["novel"]["usd_per_hour"]) == ("v9z-8", None)
    async with Fleet() as fleet, Cockpit(fleet).run_test(size=(140, 70)) as pilot:
        app = pilot.app
        await shows(app, "2 slices")
        assert "v9z-8" in row_of(app, "novel") and "unknown" in row_of(app, "novel")
        await pilot.press("/", *"novel", "enter", "enter")
        await shows(app, "novel: v9z-8")
        await pilot.press("d")
        await shows(app, "HIBERNATING")
        await shows(app, "LIQUID")
        for name in ("novel", "pending"):
            await fleet.down(name)
        assert (await fleet.snapshot()).slices == ()

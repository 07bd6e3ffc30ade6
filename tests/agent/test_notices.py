"""Each kind of webhook gets a body that it takes, in which a log line stays text."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tpudeck_agent.tasks import notify

HOSTILE = "KeyError: <!channel> <users/all> @everyone [docs](http://example.invalid) & co"


def failure(text=HOSTILE):
    return {"kind": "failed", "text": text, "attempt": 2, "verdict": {"advice": "Fix it."}}


def is_acceptable(path, body):
    """By the rules that Discord and Google Chat publish."""
    if path.startswith("/api/webhooks/"):
        return 0 < len(body.get("content", "")) <= 2000
    return not path.startswith("/v1/spaces/") or body.keys() == {"text"}


@pytest.fixture
def posted():
    """Sends an event to a path of a strict loopback server, and returns what arrived there."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, body))
            self.send_response(204 if is_acceptable(self.path, body) else 400)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def post(path, event):
        url = f"http://127.0.0.1:{server.server_port}{path}"
        assert notify.send(url, "baseline", event, "box") is None
        return received.pop()

    yield post
    server.shutdown()
    server.server_close()


def test_any_webhook_gets_the_event_and_is_told_the_run_and_its_slice(posted):
    _, body = posted("/hook", failure("It broke"))
    assert body["text"] == "baseline: It broke. Fix it. Slice: box."
    assert [body[key] for key in ("event", "run", "slice", "attempt")] == [
        *("failed", "baseline", "box", 2)
    ]


@pytest.mark.parametrize("suffix", ["", "/slack"])
def test_discord_takes_it_and_nobody_is_mentioned(posted, suffix):
    path, body = posted(f"/api/webhooks/12/token{suffix}?thread_id=3", failure())
    assert path == "/api/webhooks/12/token?thread_id=3"
    assert body["allowed_mentions"] == {"parse": []} and r"\[docs\](" in body["content"]


def test_a_long_notice_keeps_its_start_and_its_advice(posted):
    _, body = posted("/api/webhooks/12/token", failure("It broke: " + "_é\udc80" * 3000))
    assert body["content"].startswith("baseline: It broke")
    assert body["content"].endswith("Fix it. Slice: box.")


def test_google_chat_takes_it_and_nobody_is_mentioned(posted):
    _, body = posted("/v1/spaces/AAAA/messages?key=k&token=t", failure())
    assert "users/all" in body["text"] and "<users/all>" not in body["text"]


def test_teams_gets_a_card_of_plain_text(posted):
    _, body = posted("/workflows/1a/triggers/manual/paths/invoke?sig=s", failure())
    (block,) = body["attachments"][0]["content"]["body"]
    assert block["inlines"] == [{"type": "TextRun", "text": body["text"]}]


def test_slack_gets_text_alone_in_which_a_log_line_cannot_call_the_channel():
    fields = {"run": "box", "text": "<!channel> & co"}
    *_, body = notify.request_for("https://hooks.slack.com/services/T/B/X", fields)
    assert json.loads(body) == {"text": "&lt;!channel&gt; &amp; co"}


def test_ntfy_gets_the_message_as_the_body():
    _, kind, body = notify.request_for("https://ntfy.sh/topic", {"run": "box", "text": "Déjà vu"})
    assert kind.startswith("text/plain") and body.decode() == "Déjà vu"

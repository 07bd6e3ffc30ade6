"""Each kind of Google login gets in, under OS Login and through IAP."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import asyncssh
import pytest

from tests.support.lab import ZONE
from tpudeck import Fleet, SliceSpec
from tpudeck.cloud import failures, login
from tpudeck.errors import AuthError, CloudUnavailable

EMAIL = "user@example.com"


@pytest.fixture
def token(lab):
    return Path(lab.emulator.env["CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"]).read_text().strip()


@pytest.fixture
def token_uri(token):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": token, "expires_in": 3600}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_gcloud_default_credentials_and_a_service_account_all_get_in(
    lab, fleet, token, token_uri, tmp_path, monkeypatch
):
    lab.emulator.set_project_metadata({"enable-oslogin": "TRUE"})
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    lab.emulator.install_gcloud(tmp_path / "iap")
    gcloud, told = tmp_path / "gcloud", tmp_path / "told"
    gcloud.write_text(
        f"""#!/bin/sh
        [ $1 = config ] && exec echo '{json.dumps({"credential": {"access_token": token}})}'
        printf %s "$CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE" > {told}
        exec {tmp_path}/iap/gcloud "$@"
        """
    )
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("TPUDECK_SSH_ROUTE", "iap")
    monkeypatch.delenv("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE")

    async def gets_in(home, gcloud_is_given):
        monkeypatch.setenv("TPUDECK_HOME", str(tmp_path / home))
        async with Fleet() as theirs:
            [answer] = await theirs.hosts.execute("box", "echo $USER")
        assert (answer.output, answer.error) == ("user_example_com\n", "")
        assert told.read_text() == str(gcloud_is_given)

    monkeypatch.setenv("CLOUDSDK_CORE_ACCOUNT", EMAIL)
    await gets_in("after gcloud auth login", "")
    monkeypatch.delenv("CLOUDSDK_CORE_ACCOUNT")

    default = Path(os.environ["CLOUDSDK_CONFIG"]) / "application_default_credentials.json"
    person = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "unused")
    fresh = {"token": token, "expiry": "2999-01-01T00:00:00Z"}  # renewing would go to Google
    default.write_text(json.dumps({"type": "authorized_user", **person, **fresh}))
    await gets_in("with default credentials", default)

    key = asyncssh.generate_private_key("ssh-rsa").export_private_key("pkcs8-pem").decode()
    robot = {"client_email": EMAIL, "private_key": key, "token_uri": token_uri}
    (file := tmp_path / "key.json").write_text(json.dumps({"type": "service_account", **robot}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    await gets_in("as a service account", file)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("HTTPSConnectionPool(host=H, port=443): Max retries exceeded", CloudUnavailable),
        ("invalid_grant: Token has been expired or revoked", AuthError),
    ],
)
def test_gcloud_without_a_network_is_an_outage_and_not_a_lapsed_login(
    cause, kind, tmp_path, monkeypatch
):
    said = f"There was a problem refreshing your current auth tokens: {cause}"
    (gcloud := tmp_path / "gcloud").write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1")
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CLOUDSDK_CORE_ACCOUNT", "offline@example.com")
    with pytest.raises(kind), failures.explained("log in", "oauth2"):
        login.credentials().refresh(None)

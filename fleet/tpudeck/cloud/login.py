"""Turn the user's login into credentials for Google's libraries, which are slow to import."""

import functools
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import google.auth
from google.auth import compute_engine
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError

from tpudeck.config.login_source import find_source, quota_project
from tpudeck.config.settings import gcloud_property

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_OFFLINE = re.compile("ConnectionPool|ConnectionError|Connection aborted|TransportError")


def credentials() -> Credentials:
    match find_source():
        case "token-file":
            return _TokenFile()  # type: ignore[no-untyped-call]
        case "gcloud":
            return _gcloud(gcloud_property("core", "account"))
        case "metadata":
            own: Credentials = compute_engine.Credentials().with_quota_project_from_environment()
            return own
        case "application-default":
            default: Credentials = google.auth.default(scopes=_SCOPES)[0]
            return default


@functools.cache
def _gcloud(account: str | None) -> Credentials:
    """Share one token among all sessions, since each costs a second of gcloud."""
    return _Gcloud()  # type: ignore[no-untyped-call]


class _BareToken(Credentials):
    @property
    def quota_project_id(self) -> str | None:
        return quota_project()


class _TokenFile(_BareToken):
    """Read again whenever the cloud rejects the token, so another program may renew the file."""

    def refresh(self, request: object) -> None:
        path = gcloud_property("auth", "access_token_file") or ""
        try:
            self.token = Path(path).read_text().strip()
        except (OSError, UnicodeError) as error:
            raise RefreshError(f"cannot read the access token file: {error}") from None


class _Gcloud(_BareToken):
    def refresh(self, request: object) -> None:
        command = ["gcloud", "config", "config-helper", "--format=json", "--min-expiry=10m", "-q"]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
            )
            if done.returncode:
                kind = TransportError if _OFFLINE.search(done.stderr) else RefreshError
                raise kind(" ".join(done.stderr.split())[:300])
            self.token = json.loads(done.stdout)["credential"]["access_token"]
        except (OSError, subprocess.TimeoutExpired, ValueError, KeyError) as error:
            raise RefreshError(f"gcloud gave no access token: {error}") from None
        self.expiry = datetime.now(UTC).replace(tzinfo=None) + timedelta(minutes=10)

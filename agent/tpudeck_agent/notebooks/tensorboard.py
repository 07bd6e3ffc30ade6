"""Start TensorBoard behind a token. It holds no work, so one for another folder is replaced."""

import contextlib
import http.client
import secrets
from pathlib import Path
from typing import Any

from tpudeck_agent.environment.programs import Failed
from tpudeck_agent.notebooks.servers import Server
from tpudeck_agent.protocol.layout import WORKDIR

# TensorBoard has no login, so the check goes into the standard library's handler, on which its
# server is built. The URL's token becomes a cookie for the page's own requests. Browsers share
# cookies among ports, so each server's has a name of its own.
_START = """
import hmac, os, runpy
from http.server import BaseHTTPRequestHandler as Handler
from urllib.parse import urlsplit

token = os.environ["TPUDECK_TOKEN"]
cookie = f"tpudeck-{os.urandom(4).hex()}={token}"
parse_request, end_headers = Handler.parse_request, Handler.end_headers

def among(words, wanted):
    return any(hmac.compare_digest(word.strip().encode(), wanted.encode()) for word in words)

def parse_and_check(self):
    self.has_token = False
    if not parse_request(self):
        return False
    self.has_token = among(urlsplit(self.path).query.split("&"), f"token={token}")
    self.path = self.path.replace(token, "")  # to keep it out of the log
    self.requestline = self.requestline.replace(token, "")
    if self.has_token or among(self.headers.get("Cookie", "").split(";"), cookie):
        return True
    self.send_error(403, "Open the URL that tpudeck printed, with its token")
    return False

def end_with_cookie(self):
    if getattr(self, "has_token", False):
        self.send_header("Set-Cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Lax")
    end_headers(self)

Handler.parse_request, Handler.end_headers = parse_and_check, end_with_cookie
runpy.run_module("tensorboard.main", run_name="__main__", alter_sys=True)
"""


def start(address: str, logdir: str) -> dict[str, Any]:
    if "://" not in logdir:
        logdir = str(Path.home() / WORKDIR / Path(logdir).expanduser())
    with (server := Server("tensorboard")).venv.locked():
        running = server.running() or {"variables": {}}
        token = running["variables"].get("TPUDECK_TOKEN")
        if token and running["variables"].get("TPUDECK_LOGDIR") == logdir:
            return {"port": running["port"], "token": token}
        # gcsfs reads gs:// folders, and TensorBoard imports what later setuptools have dropped.
        python, token = server.python("gcsfs", "setuptools<81"), secrets.token_hex(24)
        server.stop()
        # The fast loader is a second server, which would give the same data to anyone on the host.
        options = f"--logdir={logdir}", f"--host={address}", "--load_fast=false"
        variables = {"TPUDECK_LOGDIR": logdir, "TPUDECK_TOKEN": token}
        port = server.start([python, "-c", _START, *options], address, variables)
        if _requires_token(address, port):
            return {"port": port, "token": token}
        server.stop()
        raise Failed("This TensorBoard did not ask for its token, so it was stopped. Report this.")


def _requires_token(address: str, port: int) -> bool:
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection(address, port, timeout=60)) as connection,
    ):
        connection.request("GET", "/")
        return connection.getresponse().status == 403
    return False

"""Give an OS Login user the home and the sudo that a first login would.

A startup script carries this file's text, so it imports nothing of tpudeck's. Images from before
late 2023 grant sudo only in PAM, during a login. This asks OS Login the question that PAM does.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from typing import Any
from urllib.parse import urlencode

_TRIES = 30


def _ask(question: str, **query: str) -> Any:
    server = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url = f"http://{server}/computeMetadata/v1/oslogin/{question}?{urlencode(query)}"
    request = urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(_TRIES):
        try:
            with direct.open(request, None, 10) as reply:
                return json.load(reply)
        except OSError:
            time.sleep(1)
    sys.exit("tpudeck: the metadata server did not say whether the user may use sudo")


def main(user: str) -> None:
    if shutil.which("google_authorized_keys"):
        subprocess.run(["mkhomedir_helper", user])
    account = _ask("users", username=user)["loginProfiles"][0]["name"]
    if not _ask("authorize", email=account, policy="adminLogin").get("success"):
        print(f"tpudeck: {user} lacks roles/compute.osAdminLogin, so the agent cannot be installed")
        return
    # OS Login owns this file, and removes it at a login once the role has gone.
    rule, path = f"{user} ALL=(ALL) NOPASSWD: ALL\n", f"/var/google-sudoers.d/{user}"
    command = ["sudo", "-n", "install", "-D", "-m", "440", "/dev/stdin", path]
    subprocess.run(command, input=rule, text=True, check=True)


if __name__ == "__main__":
    main(sys.argv[1])

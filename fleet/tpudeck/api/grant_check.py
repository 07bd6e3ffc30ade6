"""Wait until a grant on a bucket works. Only a host that runs as the account can tell."""

import shlex

from tpudeck.api.hosts import Hosts
from tpudeck.cloud.endpoints import storage_endpoint
from tpudeck.errors import HostError
from tpudeck.model.progress import Say
from tpudeck.model.slices import STORE_LABEL
from tpudeck.model.views import SliceView
from tpudeck_agent.runner.prepare import GRANT_SECONDS

# Ends once the host may write. If it still may not after so many seconds, it prints "refused".
_PROBE = """\
import json, os, sys, time, urllib.request as web

def get(url, headers, opener):
    return json.load(opener.open(web.Request(url, headers=headers), timeout=20))

server = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
login = f"http://{server}/computeMetadata/v1/instance/service-accounts/default/token"
direct, deadline = web.build_opener(web.ProxyHandler({})), time.time() + float(sys.argv[2])
while True:
    token = get(login, {"Metadata-Flavor": "Google"}, direct)["access_token"]
    if "permissions" in get(sys.argv[1], {"Authorization": f"Bearer {token}"}, web.build_opener()):
        break
    if time.time() > deadline:
        sys.exit("refused")
    time.sleep(3)
"""


async def until_writable(hosts: Hosts, view: SliceView, bucket: str, say: Say) -> None:
    """Wait until a host may write, or a run launched now would fail at its first checkpoint."""
    path = f"b/{bucket}/iam/testPermissions?permissions=storage.objects.create"

    async def probe(seconds: float) -> str:
        """Return why the host may not write, or "" if it may."""
        words = ["python3", "-c", _PROBE, f"{storage_endpoint()}/storage/v1/{path}", str(seconds)]
        try:
            (answer,) = await hosts.execute(view, shlex.join(words), [0], seconds + 60)
        except HostError as error:
            return str(error)
        return "" if answer.status == 0 else (answer.output + answer.error).strip() or "no answer"

    # Logging in to another's slice would add a key to it.
    reachable = view.slice.state == "ready" and STORE_LABEL in view.slice.labels
    outcome = await probe(0) if reachable else "not tried"
    if outcome == "refused":
        say("Waiting for Google to apply the grant, which takes about two minutes.")
        outcome = await probe(GRANT_SECONDS)
    if outcome:
        say("Google can take several minutes to apply a grant. Until then, writes may be refused.")

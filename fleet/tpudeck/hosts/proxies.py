"""The programs that get to a worker which cannot be dialled: ssh to a bastion, gcloud to IAP."""

import os
import re
import shlex
import shutil
import socket
from collections.abc import Awaitable, Callable

from tpudeck.config.login_source import for_gcloud
from tpudeck.config.settings import Settings, gcloud_property
from tpudeck.errors import CloudError
from tpudeck.hosts import sockets
from tpudeck.hosts.ssh_errors import IAP_RANGE, Unreached, slice_firewall_fix
from tpudeck.model.slices import Slice

VmName = Callable[[Slice, int], Awaitable[str | None]]

_BASTION_REFUSES = re.compile("Permission denied|Host key verification|prohibited|No such file")


async def by_bastion(settings: Settings, slice: Slice, worker: int) -> socket.socket:
    """Tunnel with the user's own ssh, so that their keys and configuration all apply."""
    *options, host = map(os.path.expanduser, shlex.split(settings.ssh_bastion or ""))
    host = f"ssh://{host}" if re.fullmatch(r"[^:]+:\d+", host) else host
    target = f"{slice.endpoints[worker].internal}:{settings.ssh_port}"
    quiet = ["-o", "BatchMode=yes", "-o", f"ConnectTimeout={sockets.DIAL_SECONDS}"]
    try:
        return await sockets.through(["ssh", *options, *quiet, "-W", target, "--", host], {})
    except sockets.ProgramFailed as error:
        said = str(error).rstrip(".")
    if "connect failed" in said:
        raise Unreached(
            f"The bastion cannot reach {target} ({said}). Check that the worker is up, and that the"
            " firewall admits the bastion."
        )
    raise Unreached(
        f"The bastion did not let tpudeck through ({said}). See that"
        f" `{shlex.join(['ssh', *options, host])}` logs in without asking anything.",
        lasting=bool(_BASTION_REFUSES.search(said)),
    )


def iap_is_available() -> bool:
    """Return True if IAP is worth trying unasked. It knows nothing of another endpoint's slices."""
    usual = shutil.which("gcloud") and not gcloud_property("api_endpoint_overrides", "tpu")
    return bool(usual or os.environ.get("TPUDECK_IAP_GCLOUD"))


async def by_iap(settings: Settings, name_of: VmName, slice: Slice, worker: int) -> socket.socket:
    if not (gcloud := shutil.which(os.environ.get("TPUDECK_IAP_GCLOUD") or "gcloud")):
        raise Unreached("IAP needs gcloud. Install the Google Cloud CLI.", lasting=True)
    ref, port = slice.ref, settings.ssh_port
    program = [gcloud, "compute", "start-iap-tunnel"]
    where = [await _instance(name_of, slice, worker), str(port), "--listen-on-stdin"]
    flags = [f"--project={ref.project}", f"--zone={ref.zone}"]
    try:
        variables = {**for_gcloud(), "CLOUDSDK_CORE_DISABLE_PROMPTS": "1"}
        return await sockets.through([*program, *where, *flags], variables)
    except sockets.ProgramFailed as error:
        said = re.split(r"ERROR: |\wError: ", str(error))[-1].rstrip(".")  # it may be a traceback
    if re.search(r"\b4033\b|not authorized|missing permissions", said):
        fix = (
            f"gcloud projects add-iam-policy-binding {ref.project} --member=user:YOU"
            " --role=roles/iap.tunnelResourceAccessor"
        )
        raise Unreached("IAP does not let your account through.", fix, lasting=True)
    if re.search(r"\b4003\b", said):
        raise Unreached(
            f"IAP cannot reach port {port}. If the worker is up, its subnetwork lacks Private"
            " Google Access, or the firewall keeps IAP out.",
            slice_firewall_fix(slice, port, "allow-ssh-from-iap", IAP_RANGE),
        )
    raise Unreached(f"IAP failed: {said}.", lasting="gcloud auth login" in said)


async def _instance(name_of: VmName, slice: Slice, worker: int) -> str:
    try:
        name = await name_of(slice, worker)
    except CloudError as error:
        raise Unreached(f"{error} If guest attributes are disabled, set ssh_bastion.") from error
    # A host may have written this itself, and it goes on a command line.
    if name and re.fullmatch(r"[a-z][-a-z0-9]*", name):
        return name
    raise Unreached("It has not published its VM's name, which IAP needs. It may be booting.")

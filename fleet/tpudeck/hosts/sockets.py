"""Open a socket to a worker's SSH server: dialled, by ssh to a bastion, or by gcloud to IAP."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import IO

from tpudeck.concurrency import in_thread
from tpudeck.config.login_source import for_gcloud
from tpudeck.config.settings import Settings, gcloud_property
from tpudeck.errors import CloudError
from tpudeck.hosts.ssh_errors import IAP_RANGE, Unreached, slice_firewall_fix
from tpudeck.model.slices import Slice

DIAL_SECONDS = 10
_PROGRAM_SECONDS = 45  # IAP takes about 30 to report a firewall
_CHUNK = 1 << 18
VmName = Callable[[Slice, int], Awaitable[str | None]]

_BASTION_REFUSES = re.compile("Permission denied|Host key verification|prohibited|No such file")


class _TunnelFailed(Exception):
    """The tunnel's program failed. The message is what it printed."""


async def dial(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    sock.setblocking(False)
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            await asyncio.get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock


async def by_bastion(settings: Settings, slice: Slice, worker: int) -> socket.socket:
    """Tunnel with the user's own ssh, so that their keys and configuration all apply."""
    *options, host = map(os.path.expanduser, shlex.split(settings.ssh_bastion or ""))
    host = f"ssh://{host}" if re.fullmatch(r"[^:]+:\d+", host) else host
    target = f"{slice.endpoints[worker].internal}:{settings.ssh_port}"
    quiet = ["-o", "BatchMode=yes", "-o", f"ConnectTimeout={DIAL_SECONDS}"]
    try:
        return await _through(["ssh", *options, *quiet, "-W", target, "--", host], {})
    except _TunnelFailed as error:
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
        return await _through([*program, *where, *flags], variables)
    except _TunnelFailed as error:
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


async def _through(command: Sequence[str], variables: Mapping[str, str]) -> socket.socket:
    """Start the program, and return once the server has spoken. Closing the socket ends it.

    It gets two pipes and not the socket itself, since gcloud makes its input non-blocking, which
    on one socket would break its output.
    """
    with tempfile.TemporaryFile() as stderr:
        try:
            program = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, **variables},
                start_new_session=True,  # so that it can neither prompt nor take a Ctrl-C
            )
        except OSError as error:
            raise _TunnelFailed(f"{command[0]}: {error.strerror}") from None
        ours, theirs = socket.socketpair()
        threading.Thread(target=_feed, args=(program, theirs), daemon=True).start()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROGRAM_SECONDS):
                    if await in_thread(lambda: ours.recv(1, socket.MSG_PEEK)):
                        ours.setblocking(False)
                        return ours
            stderr.seek(0)
            said = " ".join(stderr.read(1 << 16).decode(errors="replace").split())
            raise _TunnelFailed(said[-400:] or "it gave no answer")
        except BaseException:
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)  # closing alone would not wake the thread
            ours.close()
            raise


def _feed(program: subprocess.Popen[bytes], sock: socket.socket) -> None:
    """Feed the program, then end it. This is a thread, so it works after the event loop is gone."""
    assert program.stdin and program.stdout
    inward = threading.Thread(target=_drain, args=(program.stdout, sock), daemon=True)
    inward.start()
    with sock, program:
        with contextlib.suppress(OSError):
            while data := sock.recv(_CHUNK):
                while data:
                    data = data[program.stdin.write(data) :]
        program.stdin.close()
        program.terminate()
        inward.join()


def _drain(output: IO[bytes], sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := output.read(_CHUNK):
            sock.sendall(data)
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)

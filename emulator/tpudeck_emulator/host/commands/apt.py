"""apt, which installs nothing, but meets dpkg's lock and restarts services as the real one does."""

import asyncio
import math
import os
import re
import time

from tpudeck_emulator.host.commands import packages
from tpudeck_emulator.host.commands.call import Answer, Call

_LOCK = "/var/lib/dpkg/lock-frontend"
_HELD = f"Could not get lock {_LOCK}. It is held by process 2138 (unattended-upgr)"
_ADVICE = "N: Be aware that removing the lock file is not a solution and may break your system."
_GAVE_UP = f"E: Unable to acquire the dpkg frontend lock ({_LOCK}), is another process using it?"
# `update` is not among them: it takes the lock of the package lists.
_NEED_THE_LOCK = re.compile(r"(re)?install|(auto)?(remove|purge)|(dist-|full-)?upgrade|build-dep")
_UPGRADE = re.compile(r"(dist-|full-)?upgrade")
_EXEMPT = re.compile(r"^\$nrconf\{override_rc\}\{qr\((.+)\)\} = 0;$", re.M)
_TIMEOUT = re.compile(r"(?i)dpkg::lock::timeout=(-?[0-9]{1,9})\b")
_APTS_OWN_TIMEOUT = 120  # `apt` waits unasked, and `apt-get` does not
_POLL = 0.05


async def run(call: Call) -> Answer:
    def is_locked() -> bool:
        return call.host.is_on and time.monotonic() < call.host.apt_locked_until

    if not (is_locked() and any(map(_NEED_THE_LOCK.fullmatch, call.argv[1:]))):
        return await _finish(call)
    patience = _patience(call.argv)
    deadline = time.monotonic() + patience
    while is_locked() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL)
    waiting = f"Waiting for cache lock: {_HELD}...\n" if patience else ""
    if is_locked():
        return Answer(100, waiting, f"E: {_HELD}\n{_ADVICE}\n{_GAVE_UP}\n")
    return (await _finish(call))._replace(stdout=waiting)


async def _finish(call: Call) -> Answer:
    """After an upgrade, restart every running service that is not exempt, as needrestart does."""
    host = call.host
    if call.as_root and host.boot and any(map(_UPGRADE.fullmatch, call.argv[1:])):
        settings = host.disk.own("/etc/needrestart/conf.d").glob("*.conf")
        exempt = [found for file in settings for found in _EXEMPT.findall(file.read_text())]
        for service in host.boot.systemd.services():
            is_exempt = any(re.search(pattern, service.unit.name) for pattern in exempt)
            if service.active_state == "active" and not is_exempt:
                await service.restart()
    return packages.skip(call)


def _patience(argv: list[str]) -> float:
    if given := _TIMEOUT.findall(" ".join(argv)):
        return math.inf if int(given[-1]) < 0 else int(given[-1])
    return _APTS_OWN_TIMEOUT if os.path.basename(argv[0]) == "apt" else 0

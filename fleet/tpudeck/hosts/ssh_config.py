"""Hosts for OpenSSH, and so for rsync and VS Code, that name no address and hold no host key.

Each has tpudeck as its ProxyCommand, which finds the present incarnation and writes its verified
key to the host's own known-hosts file before ssh reads that.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tpudeck.config.settings import Settings
from tpudeck.errors import TpudeckError
from tpudeck.model.slices import Slice
from tpudeck.store.files import write_private


def key_alias(slice: Slice, worker: int, zoned: bool) -> str:
    return f"tpudeck.{slice.ref.project}.{host_name(slice, zoned)}.{worker}".replace(":", ".")


def known_hosts(settings: Settings, alias: str) -> Path:
    return settings.home / "ssh" / "known_hosts" / alias


def render(settings: Settings, slice: Slice, user: str, program: Sequence[str], zoned: bool) -> str:
    """Return its hosts. They name a zone only if `zoned`, since a recovery may move the slice."""
    ref, name, blocks = slice.ref, host_name(slice, zoned), []
    where = ["--project", ref.project]
    if zoned:
        where += ["--zone", ref.zone]
    for worker in range(slice.hosts):
        alias = key_alias(slice, worker, zoned)
        proxy = ["env", f"TPUDECK_HOME={settings.home}", *program, *where, ref.name, str(worker)]
        options = {
            "User": user,
            "IdentityFile": _quoted(settings.ssh_key),
            "IdentitiesOnly": "yes",
            "ProxyCommand": shlex.join(proxy),
            "HostKeyAlias": alias,
            "UserKnownHostsFile": _quoted(known_hosts(settings, alias)),
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            "CheckHostIP": "no",
            "ServerAliveInterval": "15",
        }
        lines = (f"    {key} {value.replace('%', '%%')}\n" for key, value in options.items())
        names = f"{name} {name}.0" if worker == 0 else f"{name}.{worker}"
        blocks.append(f"Host {names}\n{''.join(lines)}")
    return "\n".join(blocks)


def install(settings: Settings, hosts: dict[str, str]) -> Path:
    """Store each slice's hosts, and include them from the user's file, which is returned."""
    folder, theirs = settings.home / "ssh" / "hosts", Path.home() / ".ssh" / "config"
    for name, text in hosts.items():
        write_private(folder / name, text.encode())
    line = f"Include {_quoted(folder / '*')}\n".encode()
    try:
        existing = theirs.read_bytes() if theirs.exists() else b""
        if line.strip() not in map(bytes.strip, existing.splitlines()):
            # First, because further down it would belong to the Host above it.
            write_private(theirs.resolve(), line + b"\n" + existing)
    except (OSError, TpudeckError) as error:
        raise TpudeckError(
            f"Cannot change {theirs}. Make this its first line yourself: {line.decode().strip()}"
        ) from error
    return theirs


def host_name(slice: Slice, zoned: bool) -> str:
    """Return its name for ssh. A slice's name has no dot, so this cannot be another's."""
    return f"{slice.ref.name}.{slice.ref.zone}" if zoned else slice.ref.name


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'

"""Whose keys a host accepts, as the guest agent decides it from metadata."""

import re
from collections.abc import Mapping

from tpudeck_emulator.cloud.os_login import OsLogin

_KEY_LINE = re.compile(r"^[ \t]*(\w[\w.-]{0,31}):(\S+ \S+)", re.ASCII | re.MULTILINE)
_OWN, _PROJECTS = "instance/attributes/", "project/attributes/"


def authorized_keys(metadata: Mapping[str, str], os_login: OsLogin) -> list[tuple[str, str]]:
    """Pairs of a user and a key."""
    if uses_os_login(metadata):
        return os_login.authorized_keys()
    lines = [metadata.get(_OWN + "ssh-keys", "")]
    if not _is_true(metadata.get(_OWN + "block-project-ssh-keys")):
        lines.append(metadata.get(_PROJECTS + "ssh-keys", ""))
    return _KEY_LINE.findall("\n".join(lines))


def uses_os_login(metadata: Mapping[str, str]) -> bool:
    return _is_true(
        metadata.get(_OWN + "enable-oslogin", metadata.get(_PROJECTS + "enable-oslogin"))
    )


def _is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "t", "1")

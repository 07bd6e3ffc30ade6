"""A resource's IAM policy: who holds which role, and the etag that guards a change."""

import base64
import re
import secrets
import time
from collections.abc import Mapping

from tpudeck_emulator.answers import flipped
from tpudeck_emulator.cloud.status import ApiError, Code, Json

_MEMBER = re.compile(
    r"allUsers|allAuthenticatedUsers|(user|serviceAccount|group):[^@\s]+@[^@\s]+"
    r"|(domain|projectOwner|projectEditor|projectViewer):\S+"
)
_SLOW_GRANT = 12.0  # seconds, for Google's minutes


class Policy:
    def __init__(self, roles: Mapping[str, tuple[str, ...]]) -> None:
        """`roles` are those that the resource takes, with the permissions of each."""
        self._roles = roles
        self._members: dict[str, set[str]] = {}
        self._granted_at: dict[tuple[str, str], float] = {}  # by role and member
        self.etag = "ACAB"  # what Google gives for a policy that was never set

    def grants(self, member: str, permission: str) -> bool:
        names = {member, "allUsers", "allAuthenticatedUsers"}
        in_effect = time.monotonic() - (_SLOW_GRANT if flipped("slow-grants") else 0)
        return any(
            permission in self._roles[role] and name in names and at <= in_effect
            for (role, name), at in self._granted_at.items()
        )

    def replace(self, policy: Json) -> None:
        """A policy without an etag overwrites blindly, as Google's does."""
        if (policy.get("etag") or self.etag) != self.etag:
            message = (
                "There were concurrent policy changes. Please retry the whole read-modify-write "
                "with exponential backoff."
            )
            raise ApiError(Code.ABORTED, message)
        members: dict[str, set[str]] = {}
        for binding in policy.get("bindings", []):
            if (role := binding.get("role", "")) not in self._roles:
                message = f"Role {role} is not supported for this resource."
                raise ApiError(Code.INVALID_ARGUMENT, message)
            for member in binding.get("members", []):
                if not _MEMBER.fullmatch(member):
                    message = f"The member {member} is of an unknown type."
                    raise ApiError(Code.INVALID_ARGUMENT, message)
                members.setdefault(role, set()).add(member)
        self._granted_at = {
            (role, name): self._granted_at.get((role, name), time.monotonic())
            for role, names in members.items()
            for name in names
        }
        self._members, self.etag = members, base64.b64encode(secrets.token_bytes(8)).decode()

    def resource(self) -> Json:
        bindings = [
            {"role": role, "members": sorted(members)}
            for role, members in sorted(self._members.items())
        ]
        return {"etag": self.etag} | ({"version": 1, "bindings": bindings} if bindings else {})

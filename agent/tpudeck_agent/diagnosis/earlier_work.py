"""Revise a sign by what the attempt had already done, since what has worked may work again."""

from __future__ import annotations

import re

from . import machine_signs as machine
from . import program_signs as program
from .signs import Sign

_ONLY_AT_THE_START = (program.NO_CHECKPOINT, program.WRONG_CHECKPOINT, machine.OUTDATED)
_WRITE = r"\b(?:POST|PUT|PATCH)\b|(?i:creat|delet|updat|upload|upsert|writ|push|commit)"
_SIGNED_URL = r"[?&][\w-]*(?:Expires|Signature)="
_LACKS_ROLE = r"(?i)not have|permission \S+ denied|scope"


def revised(sign: Sign, message: str, *, stepped: bool, saved: bool) -> Sign:
    if sign in _ONLY_AT_THE_START and stepped:
        return sign._replace(action="restart")
    if sign is not program.CREDENTIALS:
        return sign
    if re.search(_SIGNED_URL, message):  # whoever gave out that address had granted the access
        return program.ACCESS_LAPSED
    if re.search(_WRITE, message) or not stepped:
        return sign._replace(action="restart") if saved else sign
    # Steps show that it could read its data.
    if re.search(_LACKS_ROLE, message) and "anonymous" not in message.lower():
        return program.ACCESS_LOST
    return program.ACCESS_LAPSED

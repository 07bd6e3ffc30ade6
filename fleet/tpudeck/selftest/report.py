"""What a self-test found, in a form that can be posted in public."""

import getpass
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from msgspec import Struct

from tpudeck.config.settings import Settings
from tpudeck.model.checks import Check

_PACKAGES = ("tpudeck", "asyncssh", "google-auth", "google-cloud-tpu")
_PRIVATE = (
    (r"gs://[^\s'\"`]+", "gs://BUCKET"),
    (r"https?://[^\s'\"`]+", "URL"),
    (r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*", "EMAIL"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}\b|\b(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b", "ADDRESS"),
    (r"(?<![\w.])~?(?:/[^\s/'\"`]+){2,}", "PATH"),
    (r"\b(?:ya29\.[\w.-]+|[A-Za-z0-9+/]{40,}=*)", "KEY"),
    (r"\b\d{9,}\b", "NUMBER"),
)


class Report(Struct, frozen=True):
    ok: bool
    versions: dict[str, str]
    accelerator: str
    zone: str
    checks: tuple[Check, ...]
    cleaned_up: bool


def versions() -> dict[str, str]:
    here = {"python": platform.python_version(), "system": platform.system()}
    return {name: version(name) for name in _PACKAGES} | here


def private_words(settings: Settings) -> dict[str, str]:
    """Return the words that identify this user, each with what stands in for it."""
    users = getpass.getuser(), Path.home().name, settings.ssh_user, settings.owner
    bastion = re.split(r"[\s@:]+", settings.ssh_bastion or "")
    words = dict.fromkeys(users, "USER") | dict.fromkeys((platform.node(), *bastion), "HOST")
    words[(settings.bucket or "").removeprefix("gs://").partition("/")[0]] = "BUCKET"
    words |= dict.fromkeys(settings.require_projects(), "PROJECT")
    return {word: name for word, name in words.items() if len(word) > 2 and word != "tpudeck"}


def scrubbed(checks: Iterable[Check], words: dict[str, str]) -> tuple[Check, ...]:
    def scrub(text: str) -> str:
        for pattern, name in _PRIVATE:
            text = re.sub(pattern, name, text)
        for word in sorted(words, key=len, reverse=True):
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", words[word], text)
        return text

    return tuple(Check(each.name, each.ok, scrub(each.detail), scrub(each.fix)) for each in checks)

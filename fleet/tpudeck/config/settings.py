"""Settings: the command line first, then variables, then tpudeck's file, then gcloud's."""

import configparser
import getpass
import os
import re
import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from tpudeck.errors import Conflict, InvalidInput, did_you_mean
from tpudeck.model.buckets import parse_bucket
from tpudeck.model.runs import is_webhook
from tpudeck.model.slices import label_value

FORMAT = 1
SSH_KEY = "ssh/id_ed25519"  # under the home
_KEYS = {
    "format": int,
    "project": str,
    "zone": str,
    "ssh_user": str,
    "ssh_port": int,
    "ssh_route": str,
    "ssh_bastion": str,
    "ssh_login": str,
    "notify": str,
    "bucket": str,
    "projects": list,
    "theme": str,
    "keys": dict,
}
_FORMS = {
    int: "a whole number",
    str: "text in quotes",
    list: 'a list, such as ["a", "b"]',
    dict: 'a table of texts in quotes, such as delete = "D"',
}
_CHOICES = {
    "ssh_route": ("auto", "external", "internal", "bastion", "iap"),
    "ssh_login": ("auto", "metadata", "oslogin"),
}
_PROJECT = re.compile(r"([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*")
_USER = re.compile(r"[a-z_][a-z0-9_.-]{0,31}", re.I)
_NUMBERS = ("format", "ssh_port")  # taken in quotes too
_PASTED = re.compile(
    r"(?P<kept>"  # texts and comments
    r'"""(?:[^\\]|\\[\s\S])*?"{3,5}|"(?:[^"\\\n]|\\.)*"'
    r"|'''[\s\S]*?'{3,5}|'[^'\n]*'|#.*"
    r")|[^\S\n\t ]|[\u200b\ufeff]|^```\w*[^\S\n]*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Settings:
    home: Path
    project: str | None = None
    zone: str | None = None  # where `up` creates; it never decides which slice a name means
    ssh_user: str = "tpudeck"
    ssh_port: int = 22
    notify: str | None = field(default=None, repr=False)  # a webhook for every run
    bucket: str | None = None  # the run store, unless a launch names another
    owner: str = "tpudeck"
    projects: tuple[str, ...] = ()  # shown beside `project`, which alone gives names their meaning
    theme: str = "dark"
    keys: dict[str, str] = field(default_factory=dict, hash=False)  # the cockpit's, by action
    ssh_route: str = "auto"
    ssh_bastion: str | None = None  # what would follow `ssh` to log in to it
    ssh_login: str = "auto"
    read_only: bool = False

    def require_writable(self) -> None:
        if self.read_only:
            raise Conflict("That would change something, and tpudeck was started with --read-only.")

    @classmethod
    def load(cls, project: str | None = None) -> "Settings":
        home = Path(os.environ.get("TPUDECK_HOME") or platformdirs.user_data_dir("tpudeck"))
        home = home.expanduser().absolute()
        own = _read_file(home / "settings.toml")
        port = os.environ.get("TPUDECK_SSH_PORT") or str(own.get("ssh_port", 22))
        if not port.isdecimal() or not 0 < int(port) < 65536:
            raise InvalidInput(f"{port!r} is not a port. Correct TPUDECK_SSH_PORT or ssh_port.")
        user = own.get("ssh_user") or _local_user()
        if not _USER.fullmatch(user) or user == "root":
            raise InvalidInput(f"ssh_user cannot be {user!r}. Name an ordinary Linux user.")
        named = (
            project.split(",")
            if project
            else [_default(own, "core", "project") or "", *own.get("projects", ())]
        )
        project, *others = [*dict.fromkeys(filter(None, map(str.strip, named)))] or [""]
        for each in filter(None, (project, *others)):
            if not _PROJECT.fullmatch(each):
                raise InvalidInput(
                    f"{each!r} is not a project id. `gcloud projects list` has yours."
                )
        if (theme := own.get("theme", "dark").lower()) not in ("dark", "light"):
            raise InvalidInput(
                f'The theme cannot be {theme!r}. In settings.toml, write "dark" or "light".'
            )
        notify = os.environ.get("TPUDECK_NOTIFY") or own.get("notify") or None
        if notify and not is_webhook(notify):
            raise InvalidInput("TPUDECK_NOTIFY, or notify in settings.toml, is not an http(s) URL.")
        bucket = os.environ.get("TPUDECK_BUCKET") or own.get("bucket")
        bucket = parse_bucket(bucket).url if bucket else None
        owner = label_value((gcloud_property("core", "account") or user).partition("@")[0])
        return cls(
            home,
            project or None,
            _default(own, "compute", "zone"),
            user,
            int(port),
            notify,
            bucket,
            owner,
            tuple(others),
            theme,
            own.get("keys", {}),
            route := _choice(own, "ssh_route"),
            _bastion(own, needed=route == "bastion"),
            _choice(own, "ssh_login"),
        )

    @property
    def ssh_key(self) -> Path:
        return self.home / SSH_KEY

    def require_project(self) -> str:
        if not self.project:
            raise InvalidInput(
                "No project is set. After `gcloud auth login`, pass --project or run `gcloud config"
                " set project PROJECT`. To look around without one, run `tpudeck demo`."
            )
        return self.project

    def require_projects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.require_project(), *self.projects)))


def gcloud_folder() -> Path:
    return Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud")


def gcloud_property(section: str, key: str) -> str | None:
    """What `gcloud config get SECTION/KEY` would print, without the second that it takes."""
    if value := os.environ.get(f"CLOUDSDK_{section}_{key}".upper()):
        return value
    active = gcloud_folder() / "active_config"
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        name = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME") or (
            active.read_text().strip() if active.exists() else "default"
        )
        parser.read(gcloud_folder() / "configurations" / f"config_{name}", encoding="utf-8-sig")
    except (OSError, UnicodeError, configparser.Error):
        return None
    return parser.get(section, key, fallback=None) or None


def _default(own: dict[str, Any], section: str, key: str) -> str | None:
    variable = os.environ.get(f"CLOUDSDK_{section}_{key}".upper())
    return variable or own.get(key) or gcloud_property(section, key)


def _choice(own: dict[str, Any], key: str) -> str:
    variable, choices = f"TPUDECK_{key.upper()}", _CHOICES[key]
    written: str = os.environ.get(variable) or own.get(key) or choices[0]
    if (word := re.sub(r"[\s_-]", "", written.lower())) not in choices:
        raise InvalidInput(
            f"{key} in settings.toml, or {variable}, cannot be {written!r}."
            f"{did_you_mean(word, choices)} The choices are {', '.join(choices)}."
        )
    return word


def _bastion(own: dict[str, Any], needed: bool) -> str | None:
    written: str = os.environ.get("TPUDECK_SSH_BASTION", "").strip() or own.get("ssh_bastion", "")
    try:
        host = shlex.split(written)[-1]
    except (ValueError, IndexError):
        host = ""
    if (written or needed) and (not host or host.startswith("-")):
        raise InvalidInput(
            "ssh_bastion in settings.toml, or TPUDECK_SSH_BASTION, must end with a host,"
            ' as in ssh_bastion = "ada@gate.example.org".'
        )
    return written.removeprefix("ssh ") or None


def _local_user() -> str:
    """As gcloud chooses it, except that hosts refuse root."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = ""
    return user if _USER.fullmatch(user) and user != "root" else "tpudeck"


def read_toml(path: Path, example: str) -> dict[str, Any]:
    """A file that a person wrote, with any BOM or line ending. A missing one is empty."""
    try:
        raw = path.read_bytes()
        utf16 = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
        content = parse_toml(raw.decode("utf-16" if utf16 else "utf-8-sig"))
        if "\\x00" in repr(content).replace("\\\\", ""):  # repr also refuses an endless number
            raise ValueError("a text in it has a NUL")
        return content
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"Cannot read {path}: {error}. It is TOML in UTF-8, such as: {example}"
        ) from None


def parse_toml(text: str) -> dict[str, Any]:
    """It may have been pasted from a web page, with that page's spaces and its code fence."""
    content = tomllib.loads(_PASTED.sub(lambda x: x["kept"] or " ", "\n".join(text.splitlines())))
    return content | {key: int(content[key]) for key in _NUMBERS if _is_digits(content.get(key))}


def _is_digits(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r" *[0-9]{1,9} *", value))


def _read_file(path: Path) -> dict[str, Any]:
    content = read_toml(path, 'project = "my-project"')
    if isinstance(version := content.get("format"), int) and version > FORMAT:
        raise InvalidInput(f"{path} was written for a newer tpudeck. Upgrade tpudeck.")
    for key, value in content.items():
        if key not in _KEYS:
            hint = did_you_mean(key, _KEYS) or f" The keys are {', '.join(_KEYS)}."
            raise InvalidInput(f"{path} has an unknown key, {key}.{hint}")
        parts = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        if type(value) is not _KEYS[key] or not all(isinstance(part, str) for part in parts):
            raise InvalidInput(f"In {path}, {key} must be {_FORMS[_KEYS[key]]}.")
    return {key: v.strip() if isinstance(v, str) else v for key, v in content.items()}

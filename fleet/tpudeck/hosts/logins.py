"""Who tpudeck logs in as: a user of the slice's metadata, or the account's user in OS Login.

Actions ask the cloud and note its answer. Looks, and the keeper, go by that note alone.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from tpudeck.cloud.session import Json, Session
from tpudeck.config.settings import Settings
from tpudeck.errors import AuthError, CloudError
from tpudeck.model.progress import Say
from tpudeck.store.files import write_private

SWITCH = "enable-oslogin"
_EXTRA_FACTORS = {
    f"{SWITCH}-2fa": "a second factor",
    f"{SWITCH}-sk": "a security key",
    f"{SWITCH}-certificates": "a certificate",
}


class Login(NamedTuple):
    user: str
    os_login: bool = False
    imported: str = ""  # the key that OS Login is known to have
    demand: str = ""  # the switch by which OS Login wants more than a key


class _Remembered(msgspec.Struct, frozen=True):
    switches: dict[str, str] = {}  # from the project's metadata
    user: str = ""
    key: str = ""


def remembered(settings: Settings, project: str, metadata: Mapping[str, str]) -> Login:
    return _login(settings, _read(settings, project), metadata)


async def uses_os_login(
    settings: Settings, session: Session, project: str, metadata: Mapping[str, str]
) -> bool:
    note = await _with_switches(settings, session, project, metadata)
    return _login(settings, note, metadata).os_login


async def look_up(
    settings: Settings, session: Session, project: str, metadata: Mapping[str, str]
) -> Login:
    """Find the login without changing anything. Its user is empty if OS Login has none yet."""
    note = await _with_switches(settings, session, project, metadata)
    if _login(settings, note, metadata).os_login:
        note = replace(note, user=_user_in(await _profile(session, project)))
    return _login(settings, note, metadata)


async def prepare(
    settings: Settings,
    session: Session,
    project: str,
    metadata: Mapping[str, str],
    key: str,
    say: Say,
) -> tuple[Login, bool]:
    """Add the key to OS Login, if that is in use. Return the login, and whether the key is new."""
    new = False
    note = await _with_switches(settings, session, project, metadata)
    if _login(settings, note, metadata).os_login:
        profile = await _profile(session, project)
        held = [entry.get("key", "") for entry in profile.get("sshPublicKeys", {}).values()]
        if new := not (_user_in(profile) and any(key in text for text in held)):
            say("Adding tpudeck's SSH key to your OS Login profile.")
            request = f"POST {await _name(session)}:importSshPublicKey"
            body, doing = {"key": f"{key} tpudeck"}, "add tpudeck's SSH key to OS Login"
            reply = await session.send(doing, "oslogin", request, body, projectId=project)
            profile = reply.get("loginProfile", {})
        if not (user := _user_in(profile)):
            raise AuthError(
                f"OS Login has no Linux user for this account in {project}. An account from outside"
                " the organisation needs roles/compute.osLoginExternalUser on it."
            )
        note = replace(note, user=user, key=key)
    if note != _read(settings, project):
        write_private(_path(settings, project), msgspec.json.encode(note))
    return _login(settings, note, metadata), new


def why_refused(login: Login, project: str) -> str:
    if not login.os_login:
        return (
            "A new key takes up to a minute to arrive. If your organisation enforces OS Login it"
            ' never does: then write ssh_login = "oslogin" in settings.toml.'
        )
    if login.demand:
        return (
            f"OS Login asks for {_EXTRA_FACTORS[login.demand]} there, and tpudeck has only a key."
            f" Set {login.demand}=FALSE in the slice's metadata."
        )
    return (
        "OS Login needs roles/iam.serviceAccountUser on the slice's account, and one more."
        f" Run: gcloud projects add-iam-policy-binding {project} --member=user:YOU"
        " --role=roles/compute.osAdminLogin"
    )


def _login(settings: Settings, note: _Remembered, metadata: Mapping[str, str]) -> Login:
    on = {key for key, value in {**note.switches, **metadata}.items() if value.lower() == "true"}
    if settings.ssh_login == "oslogin" or (settings.ssh_login == "auto" and SWITCH in on):
        return Login(note.user, True, note.key, min(on & _EXTRA_FACTORS.keys(), default=""))
    return Login(settings.ssh_user)


async def _with_switches(
    settings: Settings, session: Session, project: str, metadata: Mapping[str, str]
) -> _Remembered:
    """Add the project's switches. A person who may not read them can still get in."""
    note = _read(settings, project)
    if settings.ssh_login == "metadata" or metadata.get(SWITCH, "").lower() == "false":
        return note
    with contextlib.suppress(CloudError):
        if found := await session.get(f"read {project}", "compute", f"projects/{project}"):
            items = found.get("commonInstanceMetadata", {}).get("items", ())
            switches = {i["key"]: i.get("value", "") for i in items if i["key"].startswith(SWITCH)}
            return replace(note, switches=switches)
    return note


async def _name(session: Session) -> str:
    if not (account := await session.account()):
        raise AuthError(
            "OS Login needs your account's address, which these credentials do not tell."
            " Set CLOUDSDK_CORE_ACCOUNT to it."
        )
    return f"users/{quote(account, safe='@')}"


async def _profile(session: Session, project: str) -> Json:
    path = f"{await _name(session)}/loginProfile"
    return await session.get("read your OS Login profile", "oslogin", path, projectId=project) or {}


def _user_in(profile: Json) -> str:
    accounts = [
        a for a in profile.get("posixAccounts", ()) if a.get("operatingSystemType") != "WINDOWS"
    ]
    accounts.sort(key=lambda account: not account.get("primary"))
    return str(accounts[0]["username"]) if accounts else ""


def _path(settings: Settings, project: str) -> Path:
    return settings.home / "ssh" / "logins" / f"{project}.json"


def _read(settings: Settings, project: str) -> _Remembered:
    try:
        return msgspec.json.decode(_path(settings, project).read_bytes(), type=_Remembered)
    except (OSError, msgspec.DecodeError):
        return _Remembered()

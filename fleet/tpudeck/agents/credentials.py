"""Keep the credentials among a run's variables out of its record, and get them to its hosts.

Each value is in a private file on this machine. With no bucket it goes to the hosts over SSH. With
one, hosts start by themselves, so they read it from Secret Manager.
"""

import secrets
from pathlib import Path

from msgspec.structs import replace

from tpudeck.cloud.secrets import Secrets
from tpudeck.config.settings import Settings
from tpudeck.errors import CloudError, HostError, NotFound
from tpudeck.model.credentials import SHORTEST, among, redacted
from tpudeck.model.progress import Say
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.runs import RunRecord
from tpudeck.model.slices import Slice
from tpudeck.services import Services
from tpudeck.store.files import write_private

_PREFIX = "tpudeck-env-"


async def store(
    services: Services, slice: Slice, spec: RunSpec, bucket: str | None, say: Say
) -> tuple[RunSpec, dict[str, str]]:
    """Store the credentials. Return the spec without them, and each variable's stored name."""
    if not (values := among(spec.env)):
        return spec, {}
    names = {variable: _store_here(services.settings, value) for variable, value in values.items()}
    listed = ", ".join(values)
    if bucket:
        try:
            for variable, name in names.items():
                await _share(services.secrets, name, values[variable], slice.service_account)
        except CloudError as error:
            raise type(error)(
                f"{listed} may not be stored in {bucket}, and Secret Manager would not take it."
                f" {error}\nNothing was launched. Enable secretmanager.googleapis.com and get"
                " roles/secretmanager.admin; or have someone store it, and use --secret; or launch"
                " with no bucket."
            ) from error
    where = "in Secret Manager" if bucket else "on this machine and the hosts"
    say(f"Keeping {listed} secret: {where}, and masked in the log.")
    return replace(spec, env={k: v for k, v in spec.env.items() if k not in values}), names


async def restored(services: Services, record: RunRecord) -> RunSpec:
    """Return the run's spec with its credentials back among the variables, to launch it again."""
    values = {}
    for variable, name in record.credentials.items():
        if (value := _read(services.settings, name)) is None and record.bucket:
            value = await services.secrets.get(name)
        if value is None:
            raise NotFound(_lost(variable))
        values[variable] = value
    return replace(record.spec, env=record.spec.env | values)


def sent_over_ssh(settings: Settings, record: RunRecord) -> dict[str, str]:
    """Return the values that the run's hosts have no other way to get."""
    values = {}
    for variable, name in ({} if record.bucket else record.credentials).items():
        if (value := _read(settings, name)) is not None:
            values[variable] = value
        elif not record.stopped:
            raise HostError(_lost(variable))
    return values


def hidden_in(settings: Settings, record: RunRecord, text: str) -> str:
    """Put `***` for the run's credentials, and for whatever else in the text looks like one."""
    for name in record.credentials.values():
        if len(value := _read(settings, name) or "") >= SHORTEST:
            text = text.replace(value, "***")
    return redacted(text)


async def _share(manager: Secrets, name: str, value: str, account: str | None) -> None:
    try:
        await manager.get(name)
    except NotFound:
        await manager.create(name, value)
    await manager.grant(name, account)


def _store_here(settings: Settings, value: str) -> str:
    """Store a value under a random name, which every launch with that value shares."""
    for path in _folder(settings).glob(f"{_PREFIX}*"):
        if _read(settings, path.name) == value:
            return path.name
    name = _PREFIX + secrets.token_hex(8)
    write_private(_folder(settings) / name, value.encode())
    return name


def _read(settings: Settings, name: str) -> str | None:
    try:
        # Others can write a bucket's records, so the name must not lead out of the folder.
        return (_folder(settings) / Path(name).name).read_bytes().decode()
    except (OSError, UnicodeError):
        return None


def _folder(settings: Settings) -> Path:
    return settings.home / "credentials"


def _lost(variable: str) -> str:
    return (
        f"This machine no longer has the value of {variable}. Launch the command again, with"
        f" --env {variable}=VALUE and --resume."
    )

"""Secrets in Secret Manager. tpudeck changes, lists and shares only those that it made."""

import base64
import builtins
import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from difflib import get_close_matches

from tpudeck.cloud import iam
from tpudeck.cloud.session import Json, Session, status_of
from tpudeck.config.settings import Settings
from tpudeck.errors import CloudError, Conflict, Exists, InvalidInput, NotFound
from tpudeck.model.credentials import MOST_SECRET_BYTES, check_secret_name
from tpudeck.model.slices import OWNER_LABEL, Slice

LABEL = "tpudeck-secret"
_LOGIN_LABEL = "tpudeck-login"
_ROLE = "roles/secretmanager.secretAccessor"
_API = "secretmanager"
_SHORTEST_TOKEN = 20


class Secrets:
    def __init__(self, settings: Settings, store_id: Callable[[], str], session: Session) -> None:
        """`store_id` stands for the user where the login names no account."""
        self._settings, self._store_id, self._session = settings, store_id, session

    async def create(self, name: str, value: str, replace: bool = False) -> bool:
        """Store a secret, or a new value of one. Returns whether another value was replaced.

        Without `replace`, it raises Exists where that value may be a colleague's.
        """
        self._settings.require_writable()
        path, doing = self._path(name), f"store the secret {name}"
        data = value.encode(errors="surrogateescape")
        if not 0 < len(data) <= MOST_SECRET_BYTES or b"\0" in data:
            raise InvalidInput(
                f"The value for {name} is empty, over 64 KiB or has a NUL. Give text that fits in"
                " an environment variable."
            )
        labels, replaced = {LABEL: "true", **await self._owner_labels()}, False
        secret = {"replication": {"automatic": {}}, "labels": labels}
        try:
            await self._session.send(doing, _API, f"POST {self._all}", secret, secretId=name)
        except CloudError as error:
            if status_of(error) != 409:
                raise
            existing = await self._ours(name, "Choose another name.")
            replaced = await self._holds_other_than(name, value)
            if replaced and not replace and not labels.items() <= existing["labels"].items():
                raise Exists(
                    f"{_whose(name, existing)}, and runs may rely on its value. Choose another"
                    " name, or pass replace=True."
                ) from None
        payload = {"data": base64.b64encode(data).decode()}
        await self._session.send(doing, _API, f"POST {path}:addVersion", {"payload": payload})
        return replaced

    async def whose(self, name: str) -> str:
        """Say who stored the secret, in a sentence."""
        return f"{_whose(name, await self._ours(name, _delete_by_hand(name)))}."

    async def get(self, name: str) -> str:
        path = f"{self._path(name)}/versions/latest:access"
        if (found := await self._session.get(f"read the secret {name}", _API, path)) is None:
            raise NotFound(f"There is no secret {name}. Store it with `tpudeck secret set {name}`.")
        return base64.b64decode(found["payload"].get("data", "")).decode(errors="surrogateescape")

    async def exists(self, name: str) -> bool:
        return await self._look_up(name) is not None

    async def require(self, names: Iterable[str]) -> None:
        """Refuse one that is known to be missing. Hosts may read what this user cannot look up."""
        for name in names:
            with suppress(CloudError):
                if not await self.exists(name):
                    raise await self._unknown(name)

    async def _unknown(self, name: str) -> NotFound:
        """Say that there is no such secret. A long name is cut, since it may be the value."""
        shown = name if len(name) < _SHORTEST_TOKEN else f"{name[:6]}..."
        known: dict[str, str] = {}
        with suppress(CloudError):
            known = {each.lower(): each for each in await self.list()}
        if near := get_close_matches(name.lower(), known, n=1, cutoff=0.7):
            return NotFound(f"There is no secret {shown}. Did you mean {known[near[0]]}?")
        return NotFound(
            f"There is no secret {shown}. Give a secret's name, never its value;"
            " `tpudeck secret set NAME` stores one."
        )

    async def list(self) -> builtins.list[str]:
        return sorted(await self._listing())

    async def delete(self, name: str, force: bool = False) -> None:
        """Delete every value of a secret. One that a colleague stored needs `force`."""
        self._settings.require_writable()
        secret = await self._ours(name, _delete_by_hand(name))
        if not force and _is_anothers(secret, await self._owner_labels()):
            raise Conflict(f"{_whose(name, secret)}. To delete it all the same, pass force=True.")
        request = f"DELETE {self._path(name)}"
        await self._session.send(f"delete the secret {name}", _API, request, etag=secret["etag"])

    async def grant(self, name: str, account: str | None = None) -> str:
        """Let a service account, by default the slices' usual one, read it. Returns the account."""
        self._settings.require_writable()
        path, project = self._path(name), self._settings.require_project()
        email = await iam.account(self._session, project, account)
        await self._ours(
            name,
            f"Its owner can run: gcloud secrets add-iam-policy-binding {name} --project={project}"
            f" --member=serviceAccount:{email} --role={_ROLE}",
        )
        doing = f"let {email} read the secret {name}"

        async def write(policy: Json) -> None:
            await self._session.send(doing, _API, f"POST {path}:setIamPolicy", {"policy": policy})

        await iam.grant(lambda: self._policy(doing, name), write, [_ROLE], email)
        return email

    async def granted(self, names: Iterable[str], slice: Slice) -> tuple[str, ...]:
        """Return those whose own policy lets the slice read them, as far as this user can see."""
        found = []
        for name in names:
            with suppress(CloudError, NotFound):
                email = await iam.account(self._session, slice.ref.project, slice.service_account)
                policy = await self._policy(f"read who may use the secret {name}", name)
                if _ROLE in iam.roles_of(policy, email):
                    found.append(name)
        return tuple(found)

    async def grant_all(self, account: str | None = None) -> builtins.list[str]:
        """Grant each of tpudeck's secrets that no colleague stored. Returns their names."""
        self._settings.require_writable()
        found, own = await self._listing(), await self._owner_labels()
        names = sorted(name for name, secret in found.items() if not _is_anothers(secret, own))
        for name in names:
            account = await self.grant(name, account)
        return names

    @property
    def _all(self) -> str:
        return f"projects/{self._settings.require_project()}/secrets"

    def _path(self, name: str) -> str:
        check_secret_name(name)
        return f"{self._all}/{name}"

    async def _policy(self, doing: str, name: str) -> Json:
        version = {"options.requestedPolicyVersion": str(iam.POLICY_VERSION)}
        path = f"{self._path(name)}:getIamPolicy"
        return await self._session.get(doing, _API, path, **version) or {}

    async def _listing(self) -> dict[str, Json]:
        found = await self._session.items(
            "list the secrets", _API, self._all, "secrets", filter=f"labels.{LABEL}:*"
        )
        return {each["name"].rpartition("/")[2]: each for each in found if _is_ours(each)}

    async def _owner_labels(self) -> dict[str, str]:
        """Name this user. A name alone would not do, as many people are `ubuntu` or `root`."""
        login = await self._session.account() or self._store_id()
        digest = hashlib.sha256(login.encode()).hexdigest()[:16]
        return {OWNER_LABEL: self._settings.owner, _LOGIN_LABEL: digest}

    async def _holds_other_than(self, name: str, value: str) -> bool:
        try:
            return await self.get(name) != value
        except NotFound:  # its creation was cut short
            return False
        except CloudError:  # it may not be read, or is disabled
            return True

    async def _look_up(self, name: str) -> Json | None:
        return await self._session.get(f"look up the secret {name}", _API, self._path(name))

    async def _ours(self, name: str, instead: str) -> Json:
        if (secret := await self._look_up(name)) is None:
            raise await self._unknown(name)
        if not _is_ours(secret):
            raise Conflict(f"tpudeck did not make the secret {name}, so leaves it alone. {instead}")
        return secret


def _is_ours(secret: Json) -> bool:
    return LABEL in secret.get("labels", {})


def _is_anothers(secret: Json, own: dict[str, str]) -> bool:
    """Return whether a colleague stored it. False for one that does not say who did."""
    return any(secret["labels"].get(key, value) != value for key, value in own.items())


def _whose(name: str, secret: Json) -> str:
    if owner := secret["labels"].get(OWNER_LABEL):
        return f"The secret {name} was stored by {owner}"
    return f"The secret {name} does not say who stored it"


def _delete_by_hand(name: str) -> str:
    return f"If you are sure: gcloud secrets delete {name}"

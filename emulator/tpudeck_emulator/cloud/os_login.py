"""OS Login's profiles: the POSIX user and the keys of each Google account."""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Mapping

from tpudeck_emulator.cloud.status import ApiError, Code, Json

_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/]+=*(?=\s|$)")


class OsLogin:
    def __init__(self) -> None:
        self._keys: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # by e-mail, fingerprint

    def add_key(self, email: str, request: Json) -> None:
        if not _KEY.match(key := request.get("key", "")):
            raise ApiError(Code.INVALID_ARGUMENT, "The key is not an OpenSSH public key.")
        fingerprint = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        name = f"users/{email}/sshPublicKeys/{fingerprint}"
        entry = {"key": key, "fingerprint": fingerprint, "name": name}
        if expiry := request.get("expirationTimeUsec"):
            if not re.fullmatch(r"[0-9]{1,19}", str(expiry)):
                raise ApiError(Code.INVALID_ARGUMENT, "The expiration time is not a number.")
            entry["expirationTimeUsec"] = str(expiry)
        self._keys[email][fingerprint] = entry

    def profile(self, email: str, project_id: str) -> Json:
        """An account has no POSIX user until its first import."""
        if not (keys := self._keys.get(email)):
            return {"name": account_id(email)}
        user, uid = _posix_user(email), str(10**9 + int(account_id(email)) % 10**9)
        account = {
            "primary": True,
            "username": user,
            "uid": uid,
            "gid": uid,
            "homeDirectory": f"/home/{user}",
            "accountId": project_id,
            "operatingSystemType": "LINUX",
            "name": f"users/{email}/projects/{project_id}",
        }
        return {"name": account_id(email), "posixAccounts": [account], "sshPublicKeys": keys}

    def answer(self, question: str, query: Mapping[str, str]) -> Json | None:
        """What a metadata server says under `oslogin/`. Every account is an administrator."""
        emails = {_posix_user(email): email for email, keys in self._keys.items() if keys}
        if question == "users" and (email := emails.get(query.get("username", ""))):
            account = {"primary": True, "username": _posix_user(email)}
            return {"loginProfiles": [{"name": account_id(email), "posixAccounts": [account]}]}
        if question == "authorize" and query.get("policy") in ("login", "adminLogin"):
            return {"success": query.get("email") in set(map(account_id, emails.values()))}
        return None

    def authorized_keys(self) -> list[tuple[str, str]]:
        now = time.time_ns() // 1000
        return [
            (_posix_user(email), " ".join(entry["key"].split()[:2]))
            for email, keys in self._keys.items()
            for entry in keys.values()
            if int(entry.get("expirationTimeUsec", now)) >= now
        ]


def account_id(email: str) -> str:
    """Google's 21 digits for an account."""
    digest = hashlib.sha256(email.encode(errors="replace")).digest()
    return str(10**20 + int.from_bytes(digest[:8]))


def _posix_user(email: str) -> str:
    if email.endswith(".gserviceaccount.com"):
        return f"sa_{account_id(email)}"
    return re.sub(r"[^a-z0-9]", "_", email.lower())[:32]

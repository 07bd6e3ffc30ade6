"""A cluster's bearer token, from the kubeconfig or from its credential plugin. It never prompts."""

import asyncio
import json
import math
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path

import msgspec

from tpudeck.cloud.gke.kubeconfig import Context, Plugin
from tpudeck.concurrency import in_thread
from tpudeck.errors import AuthError

_PLUGIN_SECONDS = 20.0  # it starts gcloud, which may have to renew its own token
_RENEW_EARLY_SECONDS = 60.0
_RETRY_SECONDS = 10.0  # after a failure, so that a cockpit does not start gcloud every second


class _Status(msgspec.Struct, rename="camel"):
    token: str
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct):
    status: _Status


class Login:
    def __init__(self, context: Context) -> None:
        self._context, self._asking = context, asyncio.Lock()
        self._outcome: str | AuthError = ""
        self._good_until = -math.inf

    async def token(self, refused: str | None = None) -> str:
        """Return a token. `refused` is one that the server has just turned down."""
        async with self._asking:
            if time.time() >= self._good_until or self._outcome == refused:
                try:
                    self._outcome, self._good_until = await in_thread(self._obtain)
                except AuthError as error:
                    self._outcome, self._good_until = error, time.time() + _RETRY_SECONDS
            if isinstance(self._outcome, AuthError):
                raise AuthError(str(self._outcome))
            return self._outcome

    def _obtain(self) -> tuple[str, float]:
        user = self._context.user
        if user.exec:
            return self._run(user.exec)
        try:
            token = Path(user.token_file).read_text().strip() if user.token_file else user.token
        except OSError as error:
            raise AuthError(f"Cannot read {user.token_file}: {error.strerror}.") from None
        if token:
            return token, math.inf
        raise AuthError(
            f"The kubeconfig has no token or credential plugin for {self._context.cluster}."
            f" Run: {self._context.renewal}"
        )

    def _run(self, plugin: Plugin) -> tuple[str, float]:
        spec: dict[str, object] = {"interactive": False}
        if plugin.provide_cluster_info:
            spec["cluster"] = {"server": self._context.server.server}
        about = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        env = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
        env |= {"KUBERNETES_EXEC_INFO": json.dumps(about), "CLOUDSDK_CORE_DISABLE_PROMPTS": "1"}
        name, cluster = os.path.basename(plugin.command), self._context.cluster
        try:
            done = subprocess.run(
                [plugin.command, *(plugin.args or ())],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_SECONDS,
                start_new_session=True,  # which takes the terminal away from it
                check=True,
            )
            status = msgspec.json.decode(done.stdout, type=_Credential).status
        except OSError as error:
            raise AuthError(
                f"Cannot run {name}, which {cluster} needs: {error.strerror}."
                " Install it: gcloud components install gke-gcloud-auth-plugin"
            ) from None
        except (subprocess.SubprocessError, msgspec.DecodeError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
            cause = next((line for line in said if "ERROR" in line), said[-1] if said else "")
            why = f" ({cause.strip()[:200]})" if cause else ""
            raise AuthError(
                f"{name} gave no token for {cluster}{why}. Run: gcloud auth login"
            ) from None
        if status.expiration_timestamp is None:
            return status.token, math.inf
        # The plugin hands out its cached token until that has all but expired.
        left = status.expiration_timestamp.timestamp() - time.time()
        return status.token, time.time() + max(left - _RENEW_EARLY_SECONDS, left / 2)

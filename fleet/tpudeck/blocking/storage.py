"""`GCS` and `SecretManager`."""

import builtins

from tpudeck.blocking.arguments import checked
from tpudeck.blocking.bridge import Bridge
from tpudeck.model.buckets import split


@checked
class GCS:
    """A bucket, or a folder in one. A run's checkpoints are under `checkpoints/RUN`."""

    def __init__(self, bucket: str, project: str | None = None) -> None:
        self.bucket = f"gs://{bucket.strip().removeprefix('gs://').rstrip('/')}"
        split(self.bucket)
        self._call = Bridge(project).call

    def path(self, *parts: str) -> str:
        return "/".join([self.bucket, *filter(None, (part.strip("/") for part in parts))])

    def checkpoint_path(self, run_name: str) -> str:
        return self.path("checkpoints", run_name)

    def latest_step(self, run_name: str) -> int | None:
        """Return the step of the newest complete checkpoint."""
        url = self.checkpoint_path(run_name)
        return self._call(lambda fleet, _: fleet.project.buckets.newest_checkpoint(url))

    def exists(self, remote_path: str = "") -> bool:
        return self._call(lambda fleet, _: fleet.project.buckets.exists(self.path(remote_path)))

    def ls(self, remote_path: str = "") -> list[str]:
        """Return the URL of every object below it."""
        names = self._call(lambda fleet, _: fleet.project.buckets.list(self.path(remote_path)))
        return [self.path(remote_path, name) for name in names]

    def read(self, remote_path: str) -> bytes:
        return self._call(lambda fleet, _: fleet.project.buckets.read(self.path(remote_path)))

    def write(self, remote_path: str, data: bytes) -> None:
        self._call(lambda fleet, _: fleet.project.buckets.write(self.path(remote_path), data))


@checked
class SecretManager:
    """The secrets that tpudeck manages. `service_account` is by default the one that slices use."""

    def __init__(self, project: str | None = None) -> None:
        self._call = Bridge(project).call

    def create(self, name: str, value: str, replace: bool = False) -> None:
        """Store a secret, or a new value of your own. A colleague's needs `replace`."""
        self._call(lambda fleet, _: fleet.project.secrets.create(name, value, replace))

    def get(self, name: str) -> str:
        return self._call(lambda fleet, _: fleet.project.secrets.get(name))

    def exists(self, name: str) -> bool:
        return self._call(lambda fleet, _: fleet.project.secrets.exists(name))

    def list(self) -> builtins.list[str]:
        return self._call(lambda fleet, _: fleet.project.secrets.list())

    def delete(self, name: str, force: bool = False) -> None:
        """Delete a secret. A colleague's needs `force`."""
        self._call(lambda fleet, _: fleet.project.secrets.delete(name, force))

    def grant_tpu_access(self, secret_name: str, service_account: str | None = None) -> None:
        self._call(lambda fleet, _: fleet.project.secrets.grant(secret_name, service_account))

    def grant_tpu_access_all(self, service_account: str | None = None) -> builtins.list[str]:
        """Grant those that tpudeck made, but for colleagues'. Returns their names."""
        return self._call(lambda fleet, _: fleet.project.secrets.grant_all(service_account))

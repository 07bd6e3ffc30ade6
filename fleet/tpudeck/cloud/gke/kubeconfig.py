"""Find the GKE clusters in the user's kubeconfig, which is only ever read."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from tpudeck.errors import AuthError

_GKE_NAME = re.compile(r"gke_([^_/]+)_([^_/]+)_([^_/]+)")


class Variable(Struct, frozen=True):
    name: str
    value: str


class Plugin(Struct, frozen=True, rename="camel"):
    command: str
    api_version: str = "client.authentication.k8s.io/v1beta1"
    args: tuple[str, ...] | None = None
    env: tuple[Variable, ...] | None = None
    provide_cluster_info: bool = False


class User(Struct, frozen=True, rename="kebab"):
    exec: Plugin | None = None
    token: str | None = None
    token_file: str | None = field(name="tokenFile", default=None)

    def __repr__(self) -> str:
        return "User(...)"  # a token stays out of tracebacks


class Server(Struct, frozen=True, rename="kebab"):
    server: str
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None


class Context(Struct, frozen=True):
    """All that the kubeconfig says of one cluster."""

    name: str
    project: str
    location: str
    cluster: str
    namespaces: tuple[str, ...]  # that its contexts name, the preferred one first
    server: Server
    user: User

    @property
    def renewal(self) -> str:
        return credentials_command(self.project, self.location, self.cluster)


def credentials_command(project: str, location: str, cluster: str) -> str:
    return (
        f"gcloud container clusters get-credentials {cluster} --location {location}"
        f" --project {project}"
    )


def contents() -> dict[Path, bytes]:
    """Read the files that kubectl would, in its order. Returns none unless one mentions GKE."""
    found = {}
    for name in (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep):
        path = Path(os.path.expanduser(name))
        try:
            found[path] = path.read_bytes()
        except OSError:
            continue  # kubectl passes over a missing file too
    return found if any(b"gke_" in data for data in found.values()) else {}


def parse(files: dict[Path, bytes]) -> list[Context]:
    """Find the GKE clusters. A renamed context counts, as its cluster keeps gcloud's name."""
    import yaml

    merged: dict[str, dict[str, Any]] = {"cluster": {}, "user": {}, "context": {}}
    current = None
    for path, data in files.items():
        try:
            config = yaml.load(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
            current = current or config.get("current-context")
            for kind, entries in merged.items():
                for entry in config.get(f"{kind}s") or ():  # the first file to name one wins
                    entries.setdefault(str(entry["name"]), _anchored(entry[kind] or {}, path))
        except (yaml.YAMLError, AttributeError, KeyError, TypeError):
            raise AuthError(
                f"{path} is not a valid kubeconfig. `kubectl config view` shows what is wrong."
            ) from None
    found: dict[tuple[str, ...], Context] = {}
    for name in sorted(merged["context"], key=lambda name: (name != current, name[:4] != "gke_")):
        entry = merged["context"][name]
        named = _GKE_NAME.fullmatch(str(entry.get("cluster"))) or _GKE_NAME.fullmatch(name)
        if not named:
            continue
        try:
            server = msgspec.convert(merged["cluster"][entry["cluster"]], Server)
            user = msgspec.convert(merged["user"].get(entry.get("user"), {}), User)
        except (KeyError, msgspec.ValidationError):
            continue  # left behind by a cluster that was removed
        project, location, cluster = key = named.groups()
        first = found.get(key) or Context(name, project, location, cluster, (), server, user)
        namespaces = (*first.namespaces, str(entry.get("namespace") or "default"))
        found[key] = msgspec.structs.replace(first, namespaces=tuple(dict.fromkeys(namespaces)))
    return list(found.values())


def _anchored(entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """Resolve an entry's relative paths against the file that holds it."""
    paths = {
        key: str(file.parent / entry[key])
        for key in ("certificate-authority", "tokenFile")
        if entry.get(key)
    }
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        return entry | paths | {"exec": plugin | {"command": str(file.parent / plugin["command"])}}
    return entry | paths

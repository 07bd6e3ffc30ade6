"""Add tpudeck's key, labels and startup script to a blueprint, keeping everyone else's."""

import re
import secrets
from collections.abc import Mapping
from typing import Any

from tpudeck.errors import InvalidInput
from tpudeck.model.slices import STORE_LABEL, Additions, SliceSpec
from tpudeck_agent.protocol.wire import DISCOVERY_KEY

_BEGIN, _END = "# tpudeck: begin\n", "# tpudeck: end\n"
_OURS = re.compile(f"{_BEGIN}.*?{_END}", re.S)
_SHELL = re.compile(r"#! *\S*(?:/| )(?:ba)?sh\b.*\n")
_LOG = "/var/log/tpudeck-startup.log"
_SHEBANG = "#!/bin/bash\n"


class IfUnclaimed(Additions, frozen=True):
    """Additions that add only the key where a run store has labelled the slice meanwhile."""


def network_config(blueprint: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of the interface that SSH and outbound traffic use."""
    return dict((blueprint.get("networkConfigs") or [blueprint.get("networkConfig", {})])[0])


def network_of(spec: SliceSpec) -> dict[str, Any]:
    """Return the `networkConfig` of a new blueprint."""
    return {
        "enableExternalIps": not spec.internal_ips,
        "network": spec.network or "",
        "subnetwork": spec.subnetwork or "",
    }


def in_region(subnetwork: str, region: str) -> str:
    """Move a subnetwork's path to a region, which a failover may have changed."""
    return re.sub(r"regions/[^/]+", f"regions/{region}", subnetwork)


def has_key(metadata: Mapping[str, str], user: str, key: str) -> bool:
    lines = metadata.get("ssh-keys", "").splitlines()
    return any(line.startswith(f"{user}:{key}") for line in lines)


def with_additions(blueprint: dict[str, Any], additions: Additions) -> dict[str, Any]:
    """Add to a blueprint. Without a user no key is added, since OS Login would ignore it."""
    if isinstance(additions, IfUnclaimed) and STORE_LABEL in blueprint.get("labels", {}):
        additions = Additions(additions.user, additions.key)
    metadata = {**blueprint.get("metadata", {}), **additions.metadata}
    ours = set(additions.metadata)
    if additions.user and not has_key(metadata, additions.user, additions.key):
        keys = metadata.get("ssh-keys", "").splitlines()
        metadata["ssh-keys"] = "\n".join(
            [*keys, f"{additions.user}:{additions.key} {additions.user}"]
        )
    if additions.script is not None:
        existing = metadata.get("startup-script", "")
        metadata["startup-script"] = _with_script(existing, additions.script)
        ours.add("startup-script")
    return {
        **blueprint,
        "labels": {**blueprint.get("labels", {}), **additions.labels},
        "metadata": {key: value for key, value in metadata.items() if value or key not in ours},
    }


def with_discovery_token(blueprint: dict[str, Any], hosts: int) -> dict[str, Any]:
    """Add a new token by which hosts find each other, if the metadata server will not say."""
    token = f"{secrets.token_hex(8)}:{hosts}"
    return {**blueprint, "metadata": {**blueprint.get("metadata", {}), DISCOVERY_KEY: token}}


def _with_script(existing: str, ours: str) -> str:
    theirs = _OURS.sub("", existing)
    theirs = "" if theirs == _SHEBANG else theirs
    if not ours:
        return theirs
    shebang = _SHELL.match(theirs)
    if theirs.startswith("#!") and not shebang:
        raise InvalidInput(
            "This slice has a startup script that is not a shell script, and a bucket needs to add"
            " to it. Run without a bucket, or change the script."
        )
    # Ours may wait hours for a run, so it must hold up neither theirs nor the node. The guest
    # agent takes a script to be running for as long as anything holds its output open.
    block = f"(\n{ours}) 2>&1 | sudo -n tee -a {_LOG} >/dev/null 2>&1 &\n"
    rest = theirs[shebang.end() :] if shebang else theirs
    return f"{shebang[0] if shebang else _SHEBANG}{_BEGIN}{block}{_END}{rest}"

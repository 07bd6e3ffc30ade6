"""Paths of Compute Engine's resources, and the names of those that tpudeck makes for a group."""

import hashlib
import secrets
from datetime import datetime

from tpudeck.cloud.session import Json
from tpudeck.model.slices import SliceRef

SOURCE = "compute"
PART_PREFIX = "tpudeck-"


def leaf(link: str) -> str:
    return link.rpartition("/")[2]


def path_of(link: str) -> str:
    """Cut a resource's URL down to its path, from `projects/` on."""
    return link[max(link.find("projects/"), 0) :]


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def zone(ref: SliceRef) -> str:
    return f"projects/{ref.project}/zones/{ref.zone}"


def region(ref: SliceRef) -> str:
    return f"projects/{ref.project}/regions/{ref.region}"


def instance(ref: SliceRef, name: str | None = None) -> str:
    return f"{zone(ref)}/instances/{name or ref.name}"


def new_disk_name(vm: str) -> str:
    """Name a boot disk. Under its VM's name, an old disk would be attached, and later deleted."""
    return f"{vm[:54]}-{secrets.token_hex(4)}"


def group(ref: SliceRef) -> str:
    return f"{zone(ref)}/instanceGroupManagers/{ref.name}"


def regional_group(ref: SliceRef) -> str:
    return f"{region(ref)}/instanceGroupManagers/{ref.name}"


def template(ref: SliceRef) -> str:
    return f"projects/{ref.project}/global/instanceTemplates/{_part(ref)}"


def policy(ref: SliceRef) -> str:
    return f"{region(ref)}/resourcePolicies/{_part(ref)}"


def mark(ref: SliceRef) -> str:
    """Return the description by which a template or a policy is known to be this slice's."""
    return f"Made by tpudeck for {ref.zone}/{ref.name}"


def marked(project: str, part: Json) -> SliceRef | None:
    """Return the slice that tpudeck made this for, if any. A renamed copy is not ours."""
    at, _, name = part.get("description", "").rpartition(" ")[2].partition("/")
    ref = SliceRef(project, at, name, SOURCE)
    return ref if (part.get("description"), part["name"]) == (mark(ref), _part(ref)) else None


def _part(ref: SliceRef) -> str:
    """Name a template or a policy after its slice, so any machine can find what another left."""
    digest = hashlib.sha256(f"{ref.zone}/{ref.name}".encode()).hexdigest()[:8]
    return f"{PART_PREFIX}{ref.name[:46]}-{digest}"

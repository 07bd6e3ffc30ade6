"""Ask before a run is set to move data between regions, which is billed by the byte."""

import asyncio
import re
from collections.abc import Mapping
from string import Template
from typing import Any

from tpudeck.cloud.session import Session
from tpudeck.errors import CloudError, CrossRegion
from tpudeck.model.progress import Say
from tpudeck.model.run_spec import RunSpec
from tpudeck.model.slices import Slice

_NAMED = re.compile(r"gs://([a-z0-9][a-z0-9._-]*[a-z0-9])(?![-\w.]*[$`{])")
# The API names the regions of a pair only if its owner chose them.
_PAIRS = {
    "asia1": ("asia-northeast1", "asia-northeast2"),
    "eur4": ("europe-north1", "europe-west4"),
    "eur5": ("europe-west1", "europe-west2"),
    "eur7": ("europe-west2", "europe-west3"),
    "eur8": ("europe-west3", "europe-west6"),
    "nam4": ("us-central1", "us-east1"),
}


def buckets_in(spec: RunSpec, store: str | None) -> list[str]:
    """The run store counts only if files are to be collected there, as logs are small."""
    texts = [spec.command, spec.setup, spec.checkpoints, *spec.env.values()]
    text = " ".join(filter(None, [*texts, store if spec.collect else None]))
    return list(dict.fromkeys(_NAMED.findall(Template(text).safe_substitute(spec.env))))


def mismatch(name: str, bucket: Mapping[str, Any], slice: Slice) -> str | None:
    """A multi-region matches no zone, since reads from it are billed even within it."""
    location = str(bucket.get("location", "")).lower()
    chosen = bucket.get("customPlacementConfig", {}).get("dataLocations", ())
    regions = [region.lower() for region in chosen] or _PAIRS.get(location, [location])
    away = [zone for zone in slice.zones if zone.rpartition("-")[0] not in regions]
    if not away:
        return None
    wide = bucket.get("locationType") == "multi-region"
    where = f"the multi-region {location.upper()}" if wide else " and ".join(regions)
    others = [zone for zone in away if zone != slice.ref.zone]
    places = [f"is in {slice.ref.zone}"] * (slice.ref.zone in away)
    places += [f"can fail over to {', '.join(others)}"] * bool(others)
    return f"gs://{name} is in {where}, but {slice.ref.name} {' and '.join(places)}."


async def check(session: Session, slice: Slice, spec: RunSpec, store: str | None, say: Say) -> None:
    async def compare(name: str) -> str | None:
        try:
            return mismatch(name, await _describe(session, name), slice)
        except CloudError as error:
            say(f"Warning: gs://{name} may be in another region, which is billed. {error}")
            return None

    found = list(filter(None, await asyncio.gather(*map(compare, buckets_in(spec, store)))))
    if found and not spec.cross_region:
        raise CrossRegion(found)
    for text in found:
        say(f"Warning: {text} Every byte between regions is billed.")


async def _describe(session: Session, name: str) -> dict[str, Any]:
    doing = f"look up gs://{name}"
    if (bucket := await session.get(doing, "storage", f"b/{name}")) is None:
        raise CloudError(f"Could not {doing}: The specified bucket does not exist.")
    return bucket

"""Plain REST reads of the TPU API: a refused version, half an answer, and a slow audit log."""

import subprocess
import sys

import pytest
from google.api_core import exceptions

from tests.library.values import SLICE
from tests.support.lab import ZONE
from tpudeck import SliceSpec
from tpudeck.cloud.rest import Rest
from tpudeck.cloud.session import Session
from tpudeck.cloud.tpu import queue
from tpudeck.cloud.tpu.api import TpuApi
from tpudeck.cloud.tpu.reads import TpuReads
from tpudeck.errors import CloudUnavailable
from tpudeck.model.slices import SliceRef


@pytest.mark.parametrize("status", [403, 404, 501])
async def test_v2_lists_the_queue_once_v2alpha1_has_refused(status, lab, fleet, monkeypatch):
    cloud, ref = TpuApi(), SliceRef(fleet.settings.project, ZONE, "box")
    lab.emulator.fault("slow-create", 300)
    blueprint = await cloud.make_blueprint(ref, SliceSpec("box", "v4-8", (ZONE,), queued=True))
    await cloud.create(ref, blueprint, "ours")
    refused, request = [], Rest.request

    def without_alpha(self, service, *rest, **body):
        if service == queue.ALPHA:
            refused.append(rest)
            raise exceptions.from_http_status(status, "Not here")
        return request(self, service, *rest, **body)

    monkeypatch.setattr(Rest, "request", without_alpha)
    listing = await cloud.list_slices(ref.project)
    (slice,) = listing.slices
    assert listing.whole and slice.ref == ref and slice.queued_resource
    assert (await cloud.get(ref)).incarnation == slice.incarnation
    assert "queuedResource" in await cloud.describe(slice)
    assert len(refused) == 1  # it was neither retried nor asked again


async def test_a_partial_answer_about_a_zone_is_not_taken_for_missing_nodes(monkeypatch):
    async def partial(*_, **__):
        return [{"unreachable": [f"projects/lab/locations/{SLICE.ref.region}"]}]

    monkeypatch.setattr(Session, "pages", partial)
    with pytest.raises(CloudUnavailable, match="did not answer"):
        await TpuReads(Session()).nodes_of(SLICE.ref, 2)


async def test_a_search_of_the_audit_log_passes_empty_pages_but_ends(monkeypatch):
    node = f"projects/lab/locations/{SLICE.ref.zone}/nodes/{SLICE.ref.name}"
    event = {"resourceName": node, "methodName": "tpu.nodes.terminate"}
    found = {"entries": [{"protoPayload": event, "timestamp": "1970-01-01T00:01:00Z"}]}
    pages = [{"nextPageToken": "more"}] * 9 + [found]

    async def send(*_):
        return pages.pop(0)

    monkeypatch.setattr(Session, "send", send)
    assert await TpuApi().preempted_at(SLICE, 0) == 60
    pages += [{"nextPageToken": "more"}] * 10 + [found]
    with pytest.raises(CloudUnavailable, match="audit log is slow"):
        await TpuApi().preempted_at(SLICE, 0)
    assert pages == [found]


def test_a_listing_loads_none_of_googles_clients(lab):
    program = (
        "import asyncio, sys, tpudeck\n"
        "async def main():\n"
        "    async with tpudeck.Fleet() as fleet: await fleet.snapshot()\n"
        "asyncio.run(main()); print({'google.cloud.tpu_v2', 'aiohttp'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"

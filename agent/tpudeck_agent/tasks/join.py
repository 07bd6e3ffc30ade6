"""Set a new host to work from the bucket, with nobody there to do it over SSH."""

import hashlib
import json
import os
import sys
from dataclasses import replace

from tpudeck_agent.cloud.bucket import RunBucket
from tpudeck_agent.protocol import code_layers, wire
from tpudeck_agent.protocol.client import LocalClient
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.system import files
from tpudeck_agent.tasks import discovery
from tpudeck_agent.tasks.install import install


def join(layout: Layout) -> None:
    run = wire.decode(wire.Assignment, json.load(sys.stdin)["run"])
    bucket = RunBucket(run)
    run = run.placed(*discovery.place(bucket, run))
    if run.code:
        _fetch_code(bucket, run.code, layout.code(run.code))
        for digest in code_layers.stack(layout.code(run.code), run.code)[:-1]:
            _fetch_code(bucket, digest, layout.code(digest))
    if last := bucket.status():
        run = _continued(run, last)
    install(layout)
    LocalClient().ask("assign", run=run)


def _fetch_code(bucket: RunBucket, digest: str, path: str) -> None:
    data = bucket.get(f"code/{digest}.tar.gz")
    if data is None or hashlib.sha256(data).hexdigest() != digest:
        sys.exit("the run's code is missing from the bucket, or damaged")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    files.replace(path, data)


def _continued(run: wire.Assignment, last: wire.BucketStatus) -> wire.Assignment:
    order, outlook = last.status.order, last.status.outlook
    if run.guard:
        spent = max(run.guard.spent, last.status.spent or 0)
        run = replace(run, guard=replace(run.guard, spent=spent))
    if order is None or outlook is None or order.attempt < run.first_attempt - 1:
        return run
    steps = [report.progress.step for report in last.reports if report.progress.step is not None]
    return replace(
        run,
        first_attempt=order.attempt + 1,
        past=replace(outlook.past, step=max(steps, default=outlook.past.step)),
        stopped=run.stopped or (order.phase in wire.ENDED and order.epoch >= run.epoch),
    )

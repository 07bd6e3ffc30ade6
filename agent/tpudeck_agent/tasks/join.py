"""Set a new host to work from the bucket, with nobody there to do it over SSH."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from dataclasses import replace

from tpudeck_agent.daemon.client import LocalClient
from tpudeck_agent.protocol import code_layers, wire
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.standalone.bucket import Bucket
from tpudeck_agent.tasks import discovery
from tpudeck_agent.tasks.install import install


def join(layout: Layout, archive: str) -> None:
    run = wire.decode(wire.Assignment, json.load(sys.stdin)["run"])
    assert run.depot
    bucket = Bucket(run.depot.endpoint, run.depot.bucket, run.depot.prefix)
    run = run.placed(*discovery.place(bucket, run))
    if run.code:
        _fetch_code(bucket, run.code, layout.code(run.code))
        for digest in code_layers.stack(layout.code(run.code), run.code)[:-1]:
            _fetch_code(bucket, digest, layout.code(digest))
    if last := bucket.get(f"status/{run.run_id}.json"):
        run = _carrying_on(run, wire.decode(wire.Bulletin, json.loads(last)))
    install(layout, archive)
    LocalClient().ask("assign", run=run)


def _fetch_code(bucket: Bucket, digest: str, path: str) -> None:
    data = bucket.get(f"code/{digest}.tar.gz")
    if data is None or hashlib.sha256(data).hexdigest() != digest:
        sys.exit("the run's code is missing from the bucket, or damaged")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(f"{path}.{os.getpid()}", "wb") as file:
        file.write(data)
    os.replace(file.name, path)


def _carrying_on(run: wire.Assignment, last: wire.Bulletin) -> wire.Assignment:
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

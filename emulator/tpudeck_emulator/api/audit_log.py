"""Cloud Logging, v2: of a project's audit log, preempted nodes and VMs that went off."""

import re
from collections.abc import Callable
from datetime import datetime

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud import status
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.status import ApiError, Code, Json

_CLAUSE = re.compile(
    r"(?P<field>protoPayload\.(methodName|resourceName)|timestamp) ?(?P<sign>>=|=|:) ?"
    r'(?P<values>"[^"]*"|\("[^"]*"( OR "[^"]*")*\))'
)
_ORDERS = ("timestamp asc", "timestamp desc")
_POWERING_OFF = ("stop", "compute.instances.preempted")


def _entry(node: Node) -> Json:
    return {
        "logName": f"projects/{node.project.id}/logs/cloudaudit.googleapis.com%2Fsystem_event",
        "resource": {"type": "audited_resource", "labels": {"project_id": node.project.id}},
        "insertId": node.uid,
        "timestamp": datetime.fromtimestamp(node.preempted_at or 0).astimezone().isoformat(),
        "protoPayload": {
            "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
            "serviceName": "tpu.googleapis.com",
            "methodName": "tpu.nodes.terminate",
            "resourceName": node.name,
            "metadata": {"terminateReason": "UNKNOWN"},
        },
    }


def _vm_entry(operation: Operation) -> Json:
    fields, project = operation.fields, operation.project.id
    verb = fields["operationType"]
    log, method = (
        ("activity", "v1.compute.instances.stop") if verb == "stop" else ("system_event", verb)
    )
    return {
        "logName": f"projects/{project}/logs/cloudaudit.googleapis.com%2F{log}",
        "resource": {"type": "gce_instance", "labels": {"instance_id": fields["targetId"]}},
        "insertId": operation.uid,
        "timestamp": fields["insertTime"],
        "protoPayload": {
            "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
            "serviceName": "compute.googleapis.com",
            "methodName": method,
            "resourceName": fields["targetLink"].partition("/v1/")[2],
        },
    }


def _test(clause: str) -> Callable[[Json], bool]:
    found = _CLAUSE.fullmatch(clause.strip())
    if not found or (found["field"] == "timestamp") != (found["sign"] == ">="):
        raise status.invalid(f"The emulator cannot read the filter {clause!r}.")
    field, values = found["field"].rpartition(".")[2], re.findall('"([^"]*)"', found["values"])
    if field == "timestamp":
        since = datetime.fromisoformat(values[0])
        return lambda entry: datetime.fromisoformat(entry[field]) >= since
    if found["sign"] == ":":
        return lambda entry: any(value in entry["protoPayload"][field] for value in values)
    return lambda entry: entry["protoPayload"][field] in values


def _list(request: Request) -> Json:
    body = wire.decode("logging.ListRequest", request.body, "request")
    if (order := body.get("orderBy") or _ORDERS[0]) not in _ORDERS:
        raise status.invalid(f"order_by must be one of {_ORDERS}.")
    tests = [_test(clause) for clause in body.get("filter", "").split(" AND ") if clause]
    entries: list[Json] = []
    for name in body.get("resourceNames", ()):
        if (project := request.cloud.find(name.removeprefix("projects/"))) is None:
            raise ApiError(Code.PERMISSION_DENIED, "The caller does not have permission")
        entries += (_entry(node) for node in project.preempted if node.preempted_at)
        operations = project.compute.audited
        entries += (
            _vm_entry(op) for op in operations if op.fields["operationType"] in _POWERING_OFF
        )
    entries.sort(key=lambda e: datetime.fromisoformat(e["timestamp"]), reverse=order == _ORDERS[1])
    entries = [entry for entry in entries if all(test(entry) for test in tests)]
    return {"entries": entries} if entries else {}


ROUTES = (Route("POST", "/v2/entries:list", _list, permission="logging.logEntries.list"),)

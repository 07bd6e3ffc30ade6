"""Cloud Logging, v2: of a project's audit log, the entries for nodes that were preempted."""

import re
from collections.abc import Callable
from datetime import datetime

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud import status
from tpudeck_emulator.cloud.node import Node
from tpudeck_emulator.cloud.status import ApiError, Code, Json

_CLAUSE = re.compile(
    r"(?P<field>protoPayload\.(methodName|resourceName)|timestamp) ?(?P<sign>>=|=|:) ?"
    r'(?P<values>"[^"]*"|\("[^"]*"( OR "[^"]*")*\))'
)
_ORDERS = ("timestamp asc", "timestamp desc")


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
    nodes: list[Node] = []
    for name in body.get("resourceNames", ()):
        if (project := request.cloud.find(name.removeprefix("projects/"))) is None:
            raise ApiError(Code.PERMISSION_DENIED, "The caller does not have permission")
        nodes += (node for node in project.preempted if node.preempted_at)
    nodes.sort(key=lambda node: node.preempted_at or 0, reverse=order == _ORDERS[1])
    entries = [entry for entry in map(_entry, nodes) if all(test(entry) for test in tests)]
    return {"entries": entries} if entries else {}


ROUTES = (Route("POST", "/v2/entries:list", _list, permission="logging.logEntries.list"),)

"""Instances and disks."""

from operator import attrgetter

from tpudeck_emulator.api.compute.calls import ZONE, body_of, change, place_of, read, scope_of
from tpudeck_emulator.api.compute.listing import ALL_ZONES, aggregating, member, reading
from tpudeck_emulator.api.routing import Request
from tpudeck_emulator.cloud.compute.instance import Instance
from tpudeck_emulator.cloud.compute.instances import Instances
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.status import Json, ReasonError

_INSTANCES, _DISKS = attrgetter("instances"), attrgetter("disks")


def _all(request: Request) -> Instances:
    return request.project.compute.instances


def _one(request: Request) -> Instance:
    return _all(request).get(scope_of(request), request.path["id"])


def _insert(request: Request) -> Operation:
    return _all(request).insert(place_of(request), body_of(request, "Instance"))


def _stop(request: Request) -> Operation:
    return _all(request).stop(_one(request), "discardLocalSsd" in request.query)


def _set_metadata(request: Request) -> Operation:
    return _all(request).set_metadata(_one(request), body_of(request, "Metadata"))


def _set_labels(request: Request) -> Operation:
    return _all(request).set_labels(_one(request), body_of(request, "SetLabelsRequest"))


def _guest_attributes(request: Request) -> Json:
    instance, key = _one(request), request.query.get("variableKey")
    path = key or request.query.get("queryPath", "")
    published = instance.host.ssh.public_keys() if instance.has_published_keys else {}
    items = [
        {"namespace": "hostkeys", "key": algorithm, "value": value}
        for algorithm, value in published.items()
        if path.strip("/") in (f"hostkeys/{algorithm}", *(() if key else ("", "hostkeys")))
    ]
    if not items:
        message = f"The resource '{path}' of type 'Guest Attribute' was not found."
        raise ReasonError(404, "notFound", message)
    reply = {
        "kind": "compute#guestAttributes",
        "selfLink": f"{instance.link}/guestAttributes/{path}",
    }
    if key:
        return reply | {"variableKey": key, "variableValue": items[0]["value"]}
    return {**reply, "queryPath": path, "queryValue": {"items": items}}


def _insert_disk(request: Request) -> Operation:
    return request.project.compute.insert_disk(scope_of(request), body_of(request, "Disk"))


def _delete_disk(request: Request) -> Operation:
    return request.project.compute.delete_disk(member(request, _DISKS))


_ONE = ZONE + "/instances/{id}"

ROUTES = (
    *reading("instances", ZONE, "instance", _INSTANCES),
    aggregating("instances", "instance", ALL_ZONES, _INSTANCES),
    change("instances.insert", ZONE + "/instances", _insert),
    change("instances.delete", _ONE, lambda request: _all(request).delete(_one(request))),
    change("instances.start", _ONE + "/start", lambda request: _all(request).start(_one(request))),
    change("instances.reset", _ONE + "/reset", lambda request: _all(request).reset(_one(request))),
    change("instances.stop", _ONE + "/stop", _stop, ("discardLocalSsd",)),
    change("instances.setMetadata", _ONE + "/setMetadata", _set_metadata),
    change("instances.setLabels", _ONE + "/setLabels", _set_labels),
    read(
        "instances.getGuestAttributes",
        _ONE + "/getGuestAttributes",
        _guest_attributes,
        ("queryPath", "variableKey"),
    ),
    *reading("disks", ZONE, "disk", _DISKS),
    aggregating("disks", "disk", ALL_ZONES, _DISKS),
    change("disks.insert", ZONE + "/disks", _insert_disk),
    change("disks.delete", ZONE + "/disks/{id}", _delete_disk),
)

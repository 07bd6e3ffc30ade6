"""The three resources of a multi-host slice: template, workload policy and managed group."""

from collections.abc import Iterator
from operator import attrgetter

from tpudeck_emulator.api import wire
from tpudeck_emulator.api.compute.calls import GLOBAL, REGION, ZONE, body_of, change, read, scope_of
from tpudeck_emulator.api.compute.listing import (
    ALL_REGIONS,
    ALL_ZONES,
    LISTING,
    aggregating,
    in_scope,
    member,
    page,
    reading,
)
from tpudeck_emulator.api.routing import Request, Route
from tpudeck_emulator.cloud.compute.operations import Operation
from tpudeck_emulator.cloud.status import Json

_TEMPLATES, _POLICIES, _GROUPS = map(attrgetter, ("templates", "policies", "groups"))


def _insert_template(request: Request) -> Operation:
    fields = body_of(request, "InstanceTemplate")
    return request.project.compute.insert_template(scope_of(request), fields)


def _delete_template(request: Request) -> Operation:
    return request.project.compute.delete_template(member(request, _TEMPLATES))


def _insert_policy(request: Request) -> Operation:
    fields = body_of(request, "ResourcePolicy")
    return request.project.compute.insert_policy(scope_of(request), fields)


def _delete_policy(request: Request) -> Operation:
    return request.project.compute.delete_policy(member(request, _POLICIES))


def _insert_group(request: Request) -> Operation:
    fields = body_of(request, "InstanceGroupManager")
    return request.project.compute.groups.insert(scope_of(request), fields)


def _delete_group(request: Request) -> Operation:
    return request.project.compute.groups.delete(member(request, _GROUPS))


def _resize(request: Request) -> Operation:
    size = wire.decode(int, request.query.get("size", ""), "size")
    return request.project.compute.groups.resize(member(request, _GROUPS), size)


def _members(request: Request) -> Json:
    return page(request, member(request, _GROUPS).managed_instances(), "managedInstances")


def _errors(request: Request) -> Json:
    return page(request, member(request, _GROUPS).errors)


def _autoscalers(request: Request) -> Json:
    """No group has one, but gcloud looks before it describes or deletes a group."""
    return in_scope(request, "autoscaler", ())


def _routes() -> Iterator[Route]:
    for name, scope in (("instanceTemplates", GLOBAL), ("regionInstanceTemplates", REGION)):
        yield from reading(name, scope, "instanceTemplate", _TEMPLATES)
        yield change(f"{name}.insert", scope + "/instanceTemplates", _insert_template)
        yield change(f"{name}.delete", scope + "/instanceTemplates/{id}", _delete_template)
    yield aggregating("instanceTemplates", "instanceTemplate", ["global", *ALL_REGIONS], _TEMPLATES)

    yield from reading("resourcePolicies", REGION, "resourcePolicy", _POLICIES)
    yield change("resourcePolicies.insert", REGION + "/resourcePolicies", _insert_policy)
    yield change("resourcePolicies.delete", REGION + "/resourcePolicies/{id}", _delete_policy)
    yield aggregating("resourcePolicies", "resourcePolicy", ALL_REGIONS, _POLICIES)

    kind = "instanceGroupManager"
    for name, scope in ((f"{kind}s", ZONE), ("regionInstanceGroupManagers", REGION)):
        one = f"{scope}/{kind}s/{{id}}"
        yield from reading(name, scope, kind, _GROUPS)
        yield change(f"{name}.insert", f"{scope}/{kind}s", _insert_group)
        yield change(f"{name}.delete", one, _delete_group)
        yield change(f"{name}.resize", f"{one}/resize", _resize, ("size",))
        yield read(f"{name}.listErrors", f"{one}/listErrors", _errors, LISTING)
        verb = "listManagedInstances"
        yield read(f"{name}.{verb}", f"{one}/{verb}", _members, LISTING, "POST")
    for name, scope in (("autoscalers", ZONE), ("regionAutoscalers", REGION)):
        yield read(f"{name}.list", scope + "/autoscalers", _autoscalers, LISTING)
    yield aggregating(f"{kind}s", kind, [*ALL_REGIONS, *ALL_ZONES], _GROUPS)


ROUTES = tuple(_routes())

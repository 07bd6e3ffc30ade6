"""Check an emulator's recorded traffic against Google's discovery documents."""

import importlib
import importlib.util
import json
import re
from datetime import datetime
from functools import cache
from pathlib import Path

# Each document, by how its paths begin.
SERVICES = {
    "v2": "tpu.v2",
    "v2alpha1": "tpu.v2alpha1",
    "v1/projects/[^/]+/secrets": "secretmanager.v1",
    "v1/projects/[^/]+/services": "serviceusage.v1",
    "v1beta1": "serviceusage.v1beta1",
    "v1/projects": "cloudresourcemanager.v1",
    "v1/users": "oslogin.v1",
    "oauth2": "oauth2.v2",
    "v1": "cloudbilling.v1",
    "compute": "compute.v1",
    **dict.fromkeys(("storage", "upload", "download"), "storage.v1"),
}
# The clients whose protos give the numbers of enums. The other services' enums have only names.
CLIENTS = {
    "tpu.v2alpha1": "google.cloud.tpu_v2alpha1",
    "tpu.v2": "google.cloud.tpu_v2",
    "cloudbilling.v1": "google.cloud.billing_v1",
}
# Google's clients for these are not installed, so their enums are taken to count from zero.
COUNTED = ("secretmanager.v1", "serviceusage.v1", "oslogin.v1")
# These are older than protos: their errors give reasons, and a colon in a path starts no verb.
OLDER = ("compute.v1", "storage.v1")
JSON_TYPES = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
QUERY_VALUES = {"integer": r"-?\d+", "boolean": "true|false"}
ERROR_FIELDS = {"code": int, "message": str, "status": str}
OLDER_ERROR_FIELDS = {"code": int, "message": str, "errors": list}


def violations(traffic: Path, *, bad_requests=False):
    """Everything in a traffic file that the documents do not allow, a line each.

    With `bad_requests`, a request may break the rules so long as the emulator refused it.
    """
    found = []
    for line in traffic.read_text().splitlines():
        exchange = json.loads(line)
        problems = check(exchange, bad_requests=bad_requests)
        found += [f"{exchange['method']} {exchange['path']}: {problem}" for problem in problems]
    return list(dict.fromkeys(found))


def check(exchange, *, bad_requests=False):
    was_refused = 400 <= exchange["status"] < 500
    service, method = _find_method(exchange["method"], exchange["path"])
    problems = []
    if not (bad_requests and was_refused):
        problems += _check_request(service, method, exchange) if method else ["unknown method"]
    if exchange["status"] >= 400:
        problems += _check_error(service, exchange["status"], exchange["response"])
    elif method and (statuses := _statuses_without_json(method, exchange)):
        if exchange["status"] not in statuses or exchange["response"] is not None:
            problems.append(f"expected one of {statuses}, with no JSON")
    elif method:
        query = exchange["query"]
        numbers = "enum-encoding=int" in query.get("$alt", query.get("alt", ""))
        reply = _Checker(service, names=not numbers, numbers=numbers, demands_required=True)
        problems += reply.check(method["response"], exchange["response"], "response")
    return problems


def _statuses_without_json(method, exchange):
    if exchange["status"] == 304 and any(name.endswith("NotMatch") for name in exchange["query"]):
        return (304,)
    if exchange["query"].get("alt") == "media" and method.get("supportsMediaDownload"):
        return (200, 206)
    return () if "response" in method else (204,)


@cache
def _document(service):
    package = Path(importlib.util.find_spec("googleapiclient").origin).parent
    return json.loads((package / "discovery_cache/documents" / f"{service}.json").read_text())


@cache
def _methods(service):
    def walk(resource):
        yield from resource.get("methods", {}).values()
        for child in resource.get("resources", {}).values():
            yield from walk(child)

    def paths(method):
        path = f"/{document['servicePath']}{method.get('flatPath') or method['path']}"
        yield path
        if method.get("useMediaDownloadService"):
            yield f"/download{path}"
        if "mediaUpload" in method:
            yield method["mediaUpload"]["protocols"]["simple"]["path"]

    document = _document(service)
    segment = "[^/]+" if service in OLDER else "[^/:]+"
    return [
        (method, re.compile(re.sub(r"\{\+?\w+\}", segment, path)))
        for method in walk(document)
        for path in paths(method)
    ]


def _find_method(verb, path):
    service = next(
        (SERVICES[start] for start in SERVICES if re.match(rf"/{start}\b", path)), "tpu.v2"
    )
    for method, pattern in _methods(service):
        if method["httpMethod"] == verb and pattern.fullmatch(path):
            return service, method
    return service, None


def _is_required(field):
    # Google marks most required fields only in their descriptions.
    return field.get("required") or field.get("description", "").startswith("Required.")


def _check_request(service, method, exchange):
    own = {name: p for name, p in method.get("parameters", {}).items() if p["location"] == "query"}
    system = _document(service)["parameters"]
    known = own | system | {f"${name}": parameter for name, parameter in system.items()}
    for name, value in exchange["query"].items():
        if name not in known:
            yield f"unknown query parameter {name}"
            continue
        parameter = known[name]
        allowed = "|".join(parameter.get("enum", [])) or QUERY_VALUES.get(parameter["type"], ".*")
        if not re.fullmatch(allowed, value.removesuffix(";enum-encoding=int"), re.DOTALL):
            yield f"query parameter {name} cannot be {value!r}"
    for name, parameter in own.items():
        if _is_required(parameter) and not exchange["query"].get(name):
            yield f"required query parameter {name} is missing"

    body = exchange["request"]
    if "request" in method:
        is_whole = method["httpMethod"] != "PATCH"
        checker = _Checker(
            service, names=True, numbers=service in CLIENTS, demands_required=is_whole
        )
        yield from checker.check(method["request"], {} if body is None else body, "request")
    elif body:
        yield "this method takes no body"


def _check_error(service, status, reply):
    error = reply.get("error", {})
    fields = OLDER_ERROR_FIELDS if service in OLDER else ERROR_FIELDS
    is_whole = all(type(error.get(name)) is kind for name, kind in fields.items()) and all(
        each.keys() >= {"domain", "message", "reason"} for each in error.get("errors", [])
    )
    if not is_whole or error["code"] != status or error.keys() - {*fields, "details"}:
        yield f"the reply is not in the shape of Google's errors: {reply}"


@cache
def _enum_numbers(service, names):
    """The numbers of the client's enum that has the most in common with these names."""
    if service in COUNTED:
        return set(range(len(names)))
    client = importlib.import_module(CLIENTS[service])
    messages = [kind.pb() for kind in vars(client).values() if hasattr(kind, "pb")]
    enums = [enum for message in messages for enum in message.DESCRIPTOR.enum_types]
    best = max(enums, key=lambda enum: len(set(names) & set(enum.values_by_name)))
    return {value.number for value in best.values if value.name in names}


class _Checker:
    def __init__(self, service, *, names, numbers, demands_required):
        self.service, self.schemas = service, _document(service)["schemas"]
        self.names, self.numbers, self.demands_required = names, numbers, demands_required

    def check(self, schema, value, where):
        schema = self.schemas[schema["$ref"]] if "$ref" in schema else schema
        if "enum" in schema:
            if not self._is_member(schema["enum"], value):
                yield f"{where}: {value!r} is not a value of this enum, in this encoding"
        elif schema["type"] == "any":
            return
        elif type(value) not in JSON_TYPES[schema["type"]]:
            yield f"{where}: expected {schema['type']}, got {value!r}"
        elif schema["type"] == "array":
            for index, item in enumerate(value):
                yield from self.check(schema["items"], item, f"{where}[{index}]")
        elif schema["type"] == "object":
            yield from self._check_object(schema, value, where)
        elif schema["type"] == "string" and not _has_format(schema.get("format"), value):
            yield f"{where}: expected {schema['format']}, got {value!r}"

    def _is_member(self, names, value):
        if type(value) is int:
            return self.numbers and value in _enum_numbers(self.service, tuple(names))
        return self.names and value in names

    def _check_object(self, schema, value, where):
        others = schema.get("additionalProperties")
        if others and others.get("type") == "any" and "@type" in value:
            packed = dict(value)
            if (name := packed.pop("@type").rpartition(".")[2]) in self.schemas:
                yield from self.check(self.schemas[name], packed, where)
            elif not value["@type"].startswith("type.googleapis.com/google.rpc."):
                yield f"{where}: unknown type {value['@type']}"
            return
        fields = schema.get("properties", {})
        for name, item in value.items():
            if field := fields.get(name, others):
                yield from self.check(field, item, f"{where}.{name}")
            else:
                yield f"{where}: unknown field {name}"
        for name, field in fields.items():
            if self.demands_required and _is_required(field) and not value.get(name):
                yield f"{where}: required field {name} is missing"


def _has_format(name, text):
    if name in ("google-datetime", "date-time"):
        try:
            return datetime.fromisoformat(text).tzinfo is not None
        except ValueError:
            return False
    pattern = {"int64": r"-?\d+", "uint64": r"\d+", "google-duration": r"-?\d+(\.\d+)?s"}.get(name)
    return not pattern or re.fullmatch(pattern, text)

"""Check one JSON value against a schema of a discovery document."""

import importlib
import importlib.util
import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from google.protobuf import json_format
from google.rpc import error_details_pb2

# The clients whose protos give the numbers of enums. The other services' enums have only names.
CLIENTS = {
    "tpu.v2": "google.cloud.tpu_v2",
    "tpu.v2alpha1": "google.cloud.tpu_v2alpha1",
    "cloudbilling.v1": "google.cloud.billing_v1",
}
# Google's clients for these are not installed, so their enums are taken to count from zero.
COUNTED = ("secretmanager.v1", "serviceusage.v1", "oslogin.v1")
JSON_TYPES = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}
RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}
DATE = r"\d{4}-\d\d-\d\d"
MOMENT = DATE + r"T\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)"
NUMBER = r"-?\d+(\.\d+)?(e[+-]?\d+)?"
FORMATS = {
    "byte": r"([\w+/-]{4})*([\w+/-]{2}(==)?|[\w+/-]{3}=?)?",
    "date": DATE,
    "date-time": MOMENT,
    "double": NUMBER,
    "float": NUMBER,
    "google-datetime": MOMENT,
    "google-duration": r"-?\d+(\.\d{1,9})?s",
    "google-fieldmask": r"([\w.*]+(,[\w.*]+)*)?",
    **dict.fromkeys(RANGES, r"-?\d+"),
}


@cache
def document(service):
    package = Path(importlib.util.find_spec("googleapiclient").origin).parent
    return json.loads((package / "discovery_cache/documents" / f"{service}.json").read_text())


def is_required(field):
    # Google marks most required fields only in their descriptions.
    return field.get("required") or field.get("description", "").startswith("Required.")


def broken_limit(schema, text):
    """The format, pattern or bound that a scalar's text breaks, if any."""
    if (name := schema.get("format")) and not _has_format(name, text):
        return name
    if "pattern" in schema and not re.fullmatch(schema["pattern"], text):
        return schema["pattern"]
    if "minimum" in schema and float(text) < float(schema["minimum"]):
        return f"at least {schema['minimum']}"
    if "maximum" in schema and float(text) > float(schema["maximum"]):
        return f"at most {schema['maximum']}"
    return None


def _has_format(name, text):
    # A format that is not in the table raises, and so is never passed over.
    if not re.fullmatch(FORMATS[name], text, re.ASCII):
        return False
    if name in RANGES:
        return int(text) in RANGES[name]
    if "date" in name:
        try:
            datetime.fromisoformat(text)
        except ValueError:
            return False
    return True


def check_detail(detail, where):
    """An error's details are in no discovery document, so Google's protos judge them."""
    fields = dict(detail)
    name = fields.pop("@type", "").removeprefix("type.googleapis.com/google.rpc.")
    if name not in error_details_pb2.DESCRIPTOR.message_types_by_name:
        yield f"{where}: unknown type {detail.get('@type')}"
        return
    try:
        json_format.ParseDict(fields, getattr(error_details_pb2, name)())
    except json_format.ParseError as error:
        yield f"{where}: {error}"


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


@dataclass(frozen=True)
class Checker:
    service: str
    names: bool  # whether an enum may travel as its name
    numbers: bool
    demands_required: bool = True
    is_request: bool = False

    def check(self, schema, value, where):
        schema = document(self.service)["schemas"][schema["$ref"]] if "$ref" in schema else schema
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
        elif limit := broken_limit(schema, str(value)):
            yield f"{where}: expected {limit}, got {value!r}"

    def _is_member(self, names, value):
        if type(value) is int:
            return self.numbers and value in _enum_numbers(self.service, tuple(names))
        return self.names and value in names

    def _check_object(self, schema, value, where):
        others = schema.get("additionalProperties")
        if others and others.get("type") == "any" and "@type" in value:
            yield from self._check_packed(value, where)
            return
        fields = schema.get("properties", {})
        for name, item in value.items():
            if not (field := fields.get(name, others)):
                yield f"{where}: unknown field {name}"
            # A message that was read and is sent back keeps its `kind`, in Google's clients too.
            elif self.is_request and field.get("readOnly") and name != "kind":
                yield f"{where}: the field {name} is output only"
            else:
                yield from self.check(field, item, f"{where}.{name}")
        for name, field in fields.items():
            if self.demands_required and is_required(field) and not value.get(name):
                yield f"{where}: required field {name} is missing"

    def _check_packed(self, value, where):
        fields, schemas = dict(value), document(self.service)["schemas"]
        package, _, name = fields.pop("@type").rpartition(".")
        version = re.search(r"\.(v\d\w*)$", package)
        if package.endswith("/google.rpc"):
            yield from check_detail(value, where)
        elif name in schemas and (not version or self.service.endswith(version[0])):
            yield from self.check(schemas[name], fields, where)
        elif not package.endswith("/google.cloud.audit"):  # no installed document describes it
            yield f"{where}: unknown type {value['@type']}"

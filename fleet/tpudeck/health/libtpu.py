"""Read a worker's chips from libtpu's metrics service, with grpcio, through its SSH connection.

So nothing has to be installed on the host, and the agent stays small.
"""

import contextlib
import tempfile
from collections import defaultdict
from typing import Any

import asyncssh
import grpc
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message_factory import GetMessages

from tpudeck.model.views import Chip

_PORT = 8431
_METHOD = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
_SECONDS = 5.0
_NO_PROXY = [("grpc.enable_http_proxy", 0)]
_USED, _TOTAL = "tpu.runtime.hbm.memory.usage.bytes", "tpu.runtime.hbm.memory.total.bytes"
_DUTY = "tpu.runtime.tensorcore.dutycycle.percent"

# The fields that are read, with the numbers that libtpu gives them.
_FIELDS = {
    "Request": [Field(name="name", number=1, type="TYPE_STRING")],
    "Reply": [Field(name="metric", number=1, type_name="Series")],
    "Series": [Field(name="points", number=3, type_name="Point", label="LABEL_REPEATED")],
    "Point": [
        Field(name="attribute", number=1, type_name="Attribute"),
        Field(name="gauge", number=3, type_name="Gauge"),
    ],
    "Attribute": [Field(name="value", number=2, type_name="Value")],
    "Value": [Field(name="device", number=3, type="TYPE_INT64")],
    "Gauge": [
        Field(name="as_double", number=1, type="TYPE_DOUBLE"),
        Field(name="as_int", number=2, type="TYPE_INT64"),
    ],
}
_MESSAGES = [DescriptorProto(name=name, field=fields) for name, fields in _FIELDS.items()]
_CLASSES = GetMessages([FileDescriptorProto(name="libtpu", message_type=_MESSAGES)])


async def read(connection: asyncssh.SSHClientConnection) -> tuple[Chip, ...]:
    """Return the chips, or none if no program uses them or sshd forbids forwarding."""
    # A socket in a private folder, since any user of this machine could reach a local port.
    with (
        contextlib.suppress(grpc.RpcError, asyncssh.Error, OSError),
        tempfile.TemporaryDirectory(prefix="tpudeck-", dir="/tmp") as folder,  # a short path
    ):
        path = f"{folder}/metrics"
        listener = await connection.forward_local_path_to_port(path, "localhost", _PORT)
        with contextlib.closing(listener):
            async with grpc.aio.insecure_channel(f"unix:{path}", _NO_PROXY) as channel:
                return _chips(*[await _gauges(channel, name) for name in (_USED, _TOTAL, _DUTY)])
    return ()


async def _gauges(channel: grpc.aio.Channel, name: str) -> list[float]:
    """Return the metric's values in the order of their devices."""
    request, reply = _CLASSES["Request"], _CLASSES["Reply"]
    call = channel.unary_unary(_METHOD, request.SerializeToString, reply.FromString)
    answer = await call(request(name=name), timeout=_SECONDS)
    points = sorted(answer.metric.points, key=lambda p: p.attribute.value.device) if answer else []
    return [point.gauge.as_double or point.gauge.as_int for point in points]


def _chips(used: list[float], total: list[float], duty: list[float]) -> tuple[Chip, ...]:
    """Join memory, which is by device, with duty, which is by chip. Some chips are two devices."""
    per_chip = max(len(total) // len(duty), 1) if duty else 1
    figures: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, values in (("hbm_used", used), ("hbm_total", total)):
        for at in range(0, len(values), per_chip):
            figures[at // per_chip][key] = int(sum(values[at : at + per_chip]))
    for chip, percent in enumerate(duty):
        figures[chip]["duty_percent"] = round(float(percent), 1)
    return tuple(Chip(chip, **figures[chip]) for chip in sorted(figures))

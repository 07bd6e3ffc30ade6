"""Read a worker's chips from libtpu's metrics service, with grpcio, through its SSH connection.

So nothing has to be installed on the host, and the agent stays small.
"""

import contextlib
import tempfile
from collections import defaultdict
from typing import Any

import asyncssh
import grpc
from google.protobuf import descriptor_pb2, message_factory

from tpudeck.model.views import Chip

_PORT = 8431
_METHOD = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
_SECONDS = 5.0
_USED, _TOTAL = "tpu.runtime.hbm.memory.usage.bytes", "tpu.runtime.hbm.memory.total.bytes"
_DUTY = "tpu.runtime.tensorcore.dutycycle.percent"

# The fields that are read, with the numbers that libtpu gives them. A list marks a repeated one.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Request": {"name": (1, "string")},
    "Reply": {"metric": (1, "Series")},
    "Series": {"points": (3, ["Point"])},
    "Point": {"attribute": (1, "Attribute"), "gauge": (3, "Gauge")},
    "Attribute": {"value": (2, "Value")},
    "Value": {"device": (3, "int64")},
    "Gauge": {"as_double": (1, "double"), "as_int": (2, "int64")},
}


def _message_classes() -> dict[str, Any]:
    file, field = (
        descriptor_pb2.FileDescriptorProto(name="libtpu"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            added = message.field.add(name=key, number=number, label=label)
            if (kind := kind[0] if isinstance(kind, list) else kind) in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file]))


_CLASSES = _message_classes()


async def read(connection: asyncssh.SSHClientConnection) -> tuple[Chip, ...]:
    """Nothing, if no program is using them or the host's sshd forbids forwarding."""
    # A socket in a private folder, since any user of this machine could reach a local port.
    with (
        contextlib.suppress(grpc.RpcError, asyncssh.Error, OSError),
        tempfile.TemporaryDirectory(prefix="tpudeck-", dir="/tmp") as folder,  # a short path
    ):
        path = f"{folder}/metrics"
        with contextlib.closing(
            await connection.forward_local_path_to_port(path, "localhost", _PORT)
        ):
            async with grpc.aio.insecure_channel(
                f"unix:{path}", [("grpc.enable_http_proxy", 0)]
            ) as channel:
                return _chips(*[await _gauges(channel, name) for name in (_USED, _TOTAL, _DUTY)])
    return ()


async def _gauges(channel: grpc.aio.Channel, name: str) -> list[float]:
    """In the order of their devices."""
    request, reply = _CLASSES["Request"], _CLASSES["Reply"]
    call = channel.unary_unary(_METHOD, request.SerializeToString, reply.FromString)
    answer = await call(request(name=name), timeout=_SECONDS)
    points = sorted(answer.metric.points, key=lambda p: p.attribute.value.device) if answer else []
    return [point.gauge.as_double or point.gauge.as_int for point in points]


def _chips(used: list[float], total: list[float], duty: list[float]) -> tuple[Chip, ...]:
    """Memory is reported by device and duty by chip, and some chips are two devices."""
    per_chip = max(len(total) // len(duty), 1) if duty else 1
    figures: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, values in (("hbm_used", used), ("hbm_total", total)):
        for at in range(0, len(values), per_chip):
            figures[at // per_chip][key] = int(sum(values[at : at + per_chip]))
    for chip, percent in enumerate(duty):
        figures[chip]["duty_percent"] = round(float(percent), 1)
    return tuple(Chip(chip, **figures[chip]) for chip in sorted(figures))

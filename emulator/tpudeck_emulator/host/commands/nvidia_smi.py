"""`nvidia-smi`: its list of GPUs, and its queries as CSV."""

import contextlib
import uuid
from pathlib import Path

from tpudeck_emulator.host.commands.call import Answer, Call, Refusal
from tpudeck_emulator.host.host import Host

Row = dict[str, object]

_UNITS = {
    **dict.fromkeys(("memory.total", "memory.used", "memory.free", "used_gpu_memory"), "MiB"),
    **dict.fromkeys(("utilization.gpu", "utilization.memory"), "%"),
    "power.draw": "W",
}
_GPU_FIELDS = (
    "index uuid name driver_version count memory.total memory.used memory.free utilization.gpu "
    "utilization.memory temperature.gpu power.draw"
)
_APP_FIELDS = "pid process_name gpu_uuid gpu_name used_gpu_memory"
_GPU_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid"}
_APP_ALIASES = {"name": "process_name", "used_memory": "used_gpu_memory"}


def run(call: Call) -> Answer:
    host, arguments = call.host, call.argv[1:]
    if arguments in ([], ["-L"], ["--list-gpus"]):
        lines = [f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})" for gpu in _gpus(host)]
        return Answer(stdout="".join(f"{line}\n" for line in lines))
    options = {name: value for name, _, value in (each.partition("=") for each in arguments)}
    style = set(options.pop("--format", "").split(","))
    if style - {"noheader", "nounits"} == {"csv"}:
        match list(options.items()):
            case [("--query-gpu", asked)]:
                return _csv(_gpus(host), asked, _GPU_FIELDS, _GPU_ALIASES, style)
            case [("--query-compute-apps", asked)]:
                return _csv(_apps(host), asked, _APP_FIELDS, _APP_ALIASES, style)
    raise Refusal(
        "nvidia-smi: an emulated host's takes -L, or --query-gpu=FIELDS or "
        "--query-compute-apps=FIELDS with --format=csv[,noheader][,nounits].",
        2,
    )


def _csv(
    rows: list[Row], asked: str, known: str, aliases: dict[str, str], style: set[str]
) -> Answer:
    fields = [aliases.get(field.strip(), field.strip()) for field in asked.split(",")]
    for field in fields:
        if field not in known.split():
            return Answer(2, stdout=f'Field "{field}" is not a valid field to query.\n\n')

    def line(cells: Row, unit: str) -> str:
        texts = (f"{cells[f]}{unit.format(_UNITS[f]) if f in _UNITS else ''}" for f in fields)
        return ", ".join(texts) + "\n"

    header = "" if "noheader" in style else line({field: field for field in fields}, " [{}]")
    unit = "" if "nounits" in style else " {}"
    return Answer(stdout=header + "".join(line(row, unit) for row in rows))


def _gpus(host: Host) -> list[Row]:
    chips, board = host.chips, host.chips.board
    total, idle = board.device_bytes >> 20, [0.0] * board.chips
    duty, full = (chips.duty_percent(), chips.hbm_fraction()) if chips.are_held() else (idle, idle)
    return [
        {
            "index": index,
            "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{host.internal_ip}/{index}')}",
            "name": board.gpu,
            "driver_version": "580.95.05",
            "count": board.chips,
            "memory.total": total,
            "memory.used": (used := round(total * full[index])),
            "memory.free": total - used,
            "utilization.gpu": round(duty[index]),
            "utilization.memory": round(duty[index] / 2),
            "temperature.gpu": round(34 + duty[index] * 0.4),
            "power.draw": f"{30 + duty[index] * 0.4:.2f}",
        }
        for index in range(board.chips)
    ]


def _apps(host: Host) -> list[Row]:
    """A process that holds one GPU counts as using all, and shares their memory evenly."""
    names = {}
    for pid in host.chips.holders():
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
            names[pid] = command.partition("\0")[0]
    return [
        {
            "pid": pid,
            "process_name": name,
            "gpu_uuid": gpu["uuid"],
            "gpu_name": gpu["name"],
            "used_gpu_memory": int(str(gpu["memory.used"])) // len(names),
        }
        for gpu in _gpus(host)
        for pid, name in names.items()
    ]

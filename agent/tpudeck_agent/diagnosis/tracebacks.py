"""Follow Python's tracebacks, and work out from their frames whose code raised, and during what.

They may come through launcher prefixes or notebooks, or be interleaved with other lines.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from tpudeck_agent.diagnosis.text import Level, level_of

HEADER = "Traceback (most recent call last)"
GOES_ON = re.compile(
    r"(?i)(?<!not )\b(?:retrying|will retry|trying again"
    r"|ignoring|continuing|skipping|falling back)\b"
)

_FRAME = re.compile(r'File "([^"]{1,400})", line \d{1,9}(?:,? in (\S{1,100}))?')
_NOTEBOOK_SOURCE = re.compile(r" {0,12}(?:-{0,9}> {0,4})?\d{1,6}(?: |$)|[│╭╰]")
_NOTEBOOK_FRAME = re.compile(r"(?:File |\[|│ )?([~/]\S{1,400}\.py)\S{0,80},? ?in ([\w<>]{1,100})")
_ANY_CLASS = re.compile(
    r"(?:(?:[\w<>]{1,60}\.){0,9}_?[A-Z][a-zA-Z\d_]{0,60}[a-z]\w{0,30}"
    r"|(?:\w{1,60}\.){1,9}(?:\w{0,9}error|timeout))(?=: |:?$)"
)
# Only where the indentation has survived can these be told from a line of source.
_ODD_CLASS = re.compile(r"(?!wandb|INFO|WARN|ERROR|DEBUG)[A-Za-z_][\w.]{0,200}(?<!\.)(?=: )")
_NAMED_CLASS = re.compile(
    r"(?<![\w.'\"(=/-])(?:\w{1,60}\.){0,9}"
    r"(?:_?[A-Z]\w{0,60}(?:Error|Exception)|Exception|BrokenProcessPool)(?=: |:$| \(see above)"
    r"|^(?:\w{1,60}\.){1,9}(?:exceptions|errors)\.[A-Z]\w{1,60}(?=: )|^[A-Z]\w{1,60}Error$"
)
_NOISE = re.compile(r"Exception ignored|--- Logging error|Error in (?:atexit|sys\.excepthook)")
_THREAD = re.compile(r"Exception in thread|exception was never retrieved")
_COMPLAINT = re.compile(r"(?i)fail|error|exception|could not|caught")
# A caught exception's traceback starts where it was caught; an uncaught one's at the very top.
_OUTERMOST = ("<module>", "_run_module_as_main", "main", "_bootstrap", "_start_fn", "_mp_start_fn")
# Packages whose only job is to talk to a service.
CLIENTS = re.compile(
    r"(?:wandb|mlflow|neptune|comet_ml|clearml|huggingface_hub|hf_xet|hf_transfer|kagglehub"
    r"|gcsfs|s3fs|fsspec|botocore|boto3|requests|urllib3|httpx|httpcore|httplib2|aiohttp"
    r"|googleapiclient|google[./](?:auth|oauth2|cloud|api_core|resumable_media))[./]"
)
# Each of these is matched against "PATH FUNCTION".
_CHECKPOINT_LIBRARY = re.compile(
    r"orbax/checkpoint/|(?:torch|flax)/serialization|training/saver\.py|distributed/checkpoint/"
    r"|python/checkpoint/|/checkpoint(?:s|er|ing)\.py|(?:array|tensorstore)_serialization"
)
_TRANSFER = re.compile(r"save|load|restore|serializ|commit|finaliz|finished|write|read|handler")
_CHECKPOINT_FUNCTION = re.compile(
    r" _?(?:load|reload|restore|save)(?:_from)?_(?:checkpoint|ckpt|state_dict|weights|params)$"
)
_COMPILER = re.compile(
    r"jax/(?:_src/|experimental/)?(?:pallas/|mosaic/|tpu_custom_call|interpreters/mlir)"
    r"| (?:trace_to_\w*jaxpr\w*|backend_compile\w*|abstract_eval)$"
)
_COORDINATOR = re.compile(r"ray/|torch/distributed/|jax/_src/(?:distributed|clusters|xla_bridge)")
_LOADER = re.compile(
    r"/(?:grain|array_record|datasets|tensorflow_datasets|webdataset|seqio|data)/"
    r"|/\w*(?:dataset|data_?loader|parallel_loader|input_pipeline)\w*(?:\.py |/)"
)


@dataclass
class Origin:
    """What the frames so far have shown, from the outermost in."""

    in_module: bool = False  # the module that is being run has been passed
    own_package: str = ""  # the installed package of that module
    library: bool = False  # the innermost frame, Python's own aside, is not the program's
    client: bool = False  # it is a service's client
    coordinating: bool = False  # it is one that joins hosts together
    importing: bool = False  # an installed package failed as it was being imported
    between_processes: bool = False  # it came from a pipe to another process of this host
    checkpointing: bool = False
    compiling: bool = False  # or tracing
    loading_data: bool = False

    def enter(self, path: str, function: str) -> None:
        _, installed, module = path.rpartition("-packages/")
        package, importing = module.partition("/")[0], function == "<module>"
        if installed:
            # The outermost module is the one being run, wherever it is installed.
            if importing and not self.in_module:
                self.own_package = package
            self.library = package != self.own_package
            self.client = bool(CLIENTS.match(module))
            self.coordinating = bool(_COORDINATOR.match(module))
            self.importing |= importing and self.in_module
        elif "/lib/python" not in path and not path.startswith("<frozen"):
            self.library = self.client = self.coordinating = self.importing = False
        self.in_module |= importing
        self.between_processes = not installed and "/multiprocessing/" in path
        if not importing:
            self.checkpointing = self.checkpointing or _moves_checkpoint(f"{path} {function}")
            self.compiling = self.compiling or bool(_COMPILER.search(f"{path} {function}"))
            self.loading_data = self.loading_data or _loads_data(module, function)


def _moves_checkpoint(where: str) -> bool:
    """Whether the frame saves or restores one. Setting up a checkpoint library does neither."""
    if library := _CHECKPOINT_LIBRARY.search(where):
        return _TRANSFER.search(where, library.start()) is not None
    return _CHECKPOINT_FUNCTION.search(where) is not None


def _loads_data(path: str, function: str) -> bool:
    # The folders far above a program, such as /data/, say nothing about it.
    near = "/".join(path.split("/")[-2:]) if path.startswith("/") else path
    return _LOADER.search(f"/{near} {function}") is not None


class Raised(NamedTuple):
    name: str  # the class, without its module
    text: str  # the line, from the class on
    level: Level
    frame: str = ""  # the innermost frame in the user's own code, or else the innermost of all
    origin: Origin = Origin()
    in_thread: bool = False
    under_way: bool = False  # the program had got past its start


def exception_in(line: str) -> Raised | None:
    """Find an exception on a line of its own, as in an excerpt or a log message."""
    found = _NAMED_CLASS.search(line, 0, 600)
    if not found or "except " in line[: found.start()]:
        return None
    return Raised(found[0].rpartition(".")[2], line[found.start() :], "error")


def unfolded(line: str) -> list[str]:
    """Return the rest of a traceback that a log collector has put on its header's line."""
    rest = line.partition(HEADER)[2].replace(HEADER, "")
    if "\\n" in rest:
        return [part for part in rest.replace('\\"', '"').split("\\n")[1:] if part.strip()]
    last_frame = rest.rfind('File "')
    raised = exception_in(rest[last_frame:]) if last_frame >= 0 else None
    return [raised.text] if raised else []


class Traceback:
    """One traceback, from its header to its exception."""

    def __init__(self, first: str, before: str) -> None:
        # An excerpt may start among the frames. So does a dump of stacks, which ends in no error.
        prefix, header, _ = first.partition(HEADER)
        self.has_header = bool(header)
        self._level = _announced_level(prefix, before) if header else "error"
        self._margin, self._indented = 0, False
        self._outermost = ""  # the first frame's function
        self._frame = self._innermost = ""  # the last of the user's own, and the last of all
        self._origin = Origin(in_module=not header)
        self._in_thread = "Exception in thread" in before
        self.strays = 0  # lines since the last frame that are no part of it

    def read(self, line: str) -> Raised | bool:
        """Return the exception if this line has it, and else whether it is in the traceback."""
        if frame := _FRAME.search(line):
            self._margin = max(0, frame.start() - 2)
            self._indented = self.has_header and line.startswith("  File", self._margin)
            self._outermost = self._outermost or frame[2] or "<module>"
            self._innermost = line
            if "-packages/" not in frame[1] and "/lib/python" not in frame[1]:
                self._frame = line
        if frame := frame or _NOTEBOOK_FRAME.match(line):
            self.strays = 0
            self._origin.enter(frame[1], frame[2] or "")
            return True
        for body in (line[self._margin :], line):
            if (found := _ANY_CLASS.match(body)) and ("." in found[0] or self.has_header):
                return self._ended(found[0], body)
        if self._indented and not self.strays and (found := _ODD_CLASS.match(line, self._margin)):
            return self._ended(found[0], line[self._margin :])
        if line[self._margin :].startswith("  ") or _NOTEBOOK_SOURCE.match(line):
            found_alone = exception_in(line)
            if not found_alone or line.strip() != found_alone.text:
                return True
        if named := exception_in(line):
            return self._ended(named.name, named.text)
        self.strays += 1
        return line.lstrip().startswith("raise ")

    def _ended(self, name: str, text: str) -> Raised:
        from_the_top = not self._outermost or self._outermost in _OUTERMOST
        level = self._level or ("fatal" if from_the_top else "error")
        if self.has_header and self._outermost == "_run_module_as_main":
            level = "fatal"  # nothing stands above `python -m` to catch it
        frame = self._frame or self._innermost
        return Raised(name.rpartition(".")[2], text, level, frame, self._origin, self._in_thread)


def _announced_level(prefix: str, before: str) -> Level:
    before = before[:600]
    if _NOISE.search(before):
        return "info"
    if _THREAD.search(before) or "Reraising" in before:
        return "error"
    if ".cc:" in before and not level_of(prefix):
        return ""  # native code logs no Python tracebacks
    level = level_of(prefix) or level_of(before)
    warned = level == "warning" and "Warning: " not in before
    if (warned or GOES_ON.search(before)) and _COMPLAINT.search(before):
        return "warning"
    return "error" if level == "error" else ""

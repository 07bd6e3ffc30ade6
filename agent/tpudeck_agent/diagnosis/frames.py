"""Work out from a traceback's frames whose code raised the exception, and during what."""

from __future__ import annotations

import re
from typing import NamedTuple

# Packages whose only job is to talk to a service.
_CLIENTS = re.compile(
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


class Origin(NamedTuple):
    library: bool = False  # the innermost frame, Python's own aside, is not the program's
    client: bool = False  # it is a service's client
    coordinating: bool = False  # it is one that joins hosts together
    importing: bool = False  # an installed package failed as it was being imported
    between_processes: bool = False  # it came from a pipe to another process of this host
    checkpointing: bool = False
    compiling: bool = False  # or tracing
    loading_data: bool = False


def is_client(module: str) -> bool:
    return _CLIENTS.match(module) is not None


class Frames:
    """Follows one traceback's frames, from the outermost in."""

    def __init__(self, *, from_the_top: bool) -> None:
        self.origin = Origin()
        self._in_module = not from_the_top
        self._own_package = ""

    def enter(self, path: str, function: str) -> None:
        origin, where = self.origin, f"{path} {function}"
        _, installed, module = path.rpartition("-packages/")
        package, importing = module.partition("/")[0], function == "<module>"
        if installed:
            # The outermost module is the one being run, wherever it is installed.
            if importing and not self._in_module:
                self._own_package = package
            origin = origin._replace(
                library=package != self._own_package,
                client=is_client(module),
                coordinating=bool(_COORDINATOR.match(module)),
                importing=origin.importing or (importing and self._in_module),
            )
        elif "/lib/python" not in path and not path.startswith("<frozen"):
            origin = origin._replace(
                library=False, client=False, coordinating=False, importing=False
            )
        self._in_module |= importing
        self.origin = origin._replace(
            between_processes=not installed and "/multiprocessing/" in path,
            checkpointing=origin.checkpointing or (not importing and _moves_checkpoint(where)),
            compiling=origin.compiling or (not importing and bool(_COMPILER.search(where))),
            loading_data=origin.loading_data or (not importing and _loads_data(module, function)),
        )


def _moves_checkpoint(where: str) -> bool:
    """Whether the frame saves or restores one. Setting up a checkpoint library does neither."""
    if library := _CHECKPOINT_LIBRARY.search(where):
        return _TRANSFER.search(where, library.start()) is not None
    return _CHECKPOINT_FUNCTION.search(where) is not None


def _loads_data(path: str, function: str) -> bool:
    # The folders far above a program, such as /data/, say nothing about it.
    near = "/".join(path.split("/")[-2:]) if path.startswith("/") else path
    return _LOADER.search(f"/{near} {function}") is not None

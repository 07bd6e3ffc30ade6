"""Work out from a traceback's frames whose code raised the exception, and during what."""

import re
from dataclasses import dataclass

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

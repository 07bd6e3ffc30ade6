"""The many wordings of each kind, and the words that only look like a failure."""

import pytest

from tests.diagnosis.logs import STEPS, traceback, verdict_on

XLA = "jaxlib.xla_extension.XlaRuntimeError: "
TF = "tensorflow.python.framework.errors_impl."
ERROR = "E0105 10:00:00.1 1 runtime.cc:1] "
INFO = "I0105 10:00:00.1 1 train.py:1] "
WARNING = "2026-01-05 10:00:00.1: W op_kernel.cc:1] "
NO_BACKEND = "RuntimeError: Unable to initialize backend 'tpu': "
BAR = " 12%|█▏  | 12/100 [00:06<00:44,  2.00it/s]"

LINES = {
    ("preempted", "recreate"): [
        f"{INFO}Saving a checkpoint before preemption",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05 DUE TO PREEMPTION ***",
        "Reason: TerminationByKubelet",
        traceback("job.PreemptionError: stopping"),
    ],
    ("preempted", "restart"): ["systemd-logind[1]: Power key pressed."],
    ("peer_lost", "restart"): [
        f"{TF}AbortedError: RecvTensor expects a different device incarnation: 1 vs. 2",
        f"{ERROR}Either the leader task was preempted/died/restarted, or the network is down",
        f"{XLA}UNAVAILABLE: Task 1 heartbeat timeout [type.googleapis.com/tensorflow.Error='']",
        f"tpu-3 {ERROR}The following tasks are unhealthy (stopped sending heartbeats)",
        f"{NO_BACKEND}UNKNOWN: TPU initialization failed: Failed to connect to 10.0.0.2:8471",
        "DEADLINE_EXCEEDED: Deadline Exceeded",
        "NCCL WARN socketProgress: Connection closed by remote peer node1",
        f"{ERROR}Detected failure SLICE_FAILURE_SW_INJECT_ERROR",
        "INFO:tensorflow:Error reported to Coordinator: <class 'UnavailableError'>, Stream removed",
    ],
    ("hang", "restart"): [
        "Megascale detects a hang but cannot determine the root cause.",
        f"{INFO}Watchdog triggered because step has not incremented in the last 3600 seconds",
        "INFO: task python3:77 blocked for more than 120 seconds.",
        "RuntimeError: DataLoader timed out after 600 seconds",
        'Thread 7 (idle): "MainThread"\n' + "    step (train.py:9)\n" * 40,
    ],
    ("device_busy", "restart"): [
        f"{NO_BACKEND}UNKNOWN: open(/dev/accel5): Operation not permitted",
        f"{INFO}libtpu.so is already in use by process with pid 7\n"
        "WARNING:absl:No GPU/TPU found, falling back to CPU.",
    ],
    ("hardware", "restart"): [
        f"{ERROR}0x0x0_TC0: *** Halt is unexpected, all pending programs will fail.",
        "Megascale detects a hang that is likely caused by bad TPU chips on the following hosts",
        f"{XLA}FAILED_PRECONDITION: The program continuator has halted unexpectedly.",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    ],
    ("oom_device", "stop"): [
        f"{XLA}RESOURCE_EXHAUSTED: Could not allocate 1024 bytes in memory 0x0x0_HBM0",
        "  (0) Resource exhausted: Failed to allocate request for 1.00GiB on device ordinal 0",
    ],
    ("oom_host", "restart"): [
        f"{BAR}Killed",
        "9/50 [=>...] - ETA: 9s - loss: 0.3000Killed",
        "4242 Killed      PYTHONPATH=. python train.py",
        "numpy.core._exceptions._ArrayMemoryError: Unable to allocate 9. GiB for an array",
        "ray.exceptions.OutOfMemoryError: Task was killed",
        "OSError: Cannot allocate memory for the buffer",
        "Process 1 exited with status code 247",
        "ERROR:api:failed (exitcode: -9) local_rank: 0 (pid: 7) of binary: python",
    ],
    ("disk_full", "stop"): [
        "safetensors_rust.SafetensorError: Error while serializing: IoError(kind: StorageFull)",
        "OSError: 4096 requested and 12 written",
        "FileNotFoundError: [Errno 2] No usable temporary directory found in ['/tmp']",
    ],
    ("nan", "stop"): [
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore.",
        "ValueError: NaN in gradients",
        "AssertionError: the norm is not finite",
    ],
    ("nan", "restart"): ["train_loss=nan accuracy=0.1"],
    ("version_mismatch", "stop"): [
        "ImportError: cannot import name 'a' from 'b' (/v/lib/python3.10/site-packages/b/c.py)",
        "ModuleNotFoundError: No module named 'tensorflow.contrib'",
        "RuntimeError: This feature needs version 2.1 or newer",
        f"{NO_BACKEND}INTERNAL: Failed to open libtpu.so",
        "error: No solution found when resolving dependencies\n  cause: Because there is no version"
        " of six==99, we can conclude that your requirements are unsatisfiable.",
    ],
    ("version_mismatch", "restart"): [
        "ERROR: No matching distribution found for libtpu==9",
        f"{STEPS}RuntimeError: This feature needs version 2.1 or newer",
    ],
    ("auth", "stop"): [
        "wandb: ERROR Error while calling W&B API: permission denied (<Response [403]>)",
        "OSError: You do not have permission to read this model",
        "google.auth.exceptions.MalformedError: bad file",
        "FileNotFoundError: [Errno 2] No such file or directory: 'credentials.json'",
    ],
    ("auth", "restart"): ["botocore.exceptions.ClientError: The provided token has expired."],
    ("checkpoint", "restart"): [
        "EOFError: Ran out of input",
        "ValueError: the restored pytree does not fit the template",
        "ValueError: Destination /ckpt/100 already exists.",
        f"{WARNING}OP_REQUIRES failed at save_restore_v2_ops.cc:1 : too short to be an sstable",
    ],
    ("checkpoint", "stop"): [
        "ValueError: The target dict keys and state dict keys do not match",
        "ValueError: Layer count mismatch when loading weights from file.",
    ],
    ("transient", "restart"): [
        "OSError: We couldn't connect to 'https://example.test' to load this file",
        "wandb.errors.CommError: Run initialization has timed out after 90.0 sec.",
        "requests.exceptions.ConnectionError: None",
        "google.api_core.exceptions.ResourceExhausted: Quota exceeded for read requests",
        f"{ERROR}The transmission of request 0x1 has been stuck at 0 of 0 bytes for 61 seconds",
    ],
    ("user_error", "stop"): [
        "RuntimeError: Input tensor is not an XLA tensor: torch.FloatTensor",
        "flax.errors.ScopeCollectionNotFound: Tried to access a collection",
        "  (0) INVALID_ARGUMENT: Input 1 to node `Tile` must be a compile-time constant.",
        f"{BAR}NameError: name 'x' is not defined",
    ],
    ("user_error", "restart"): [
        f"{STEPS}{TF}DataLossError: corrupted record at 0",
        "Exception in thread Thread-1:\n" + traceback("KeyError: 'a'", "_bootstrap_inner"),
    ],
    ("unknown", "restart"): [
        f"{NO_BACKEND}UNKNOWN: TPU initialization failed: something new",
        f"{ERROR}something new",
        "INTERNAL: something new",
        "TimeoutError",
    ],
    ("none", "none"): [
        f"{INFO}args: Args(watchdog_timeout=300, heartbeat_timeout=100, raise_error=True)",
        "{'oom_kill': 0, 'watchdog_timeout': 300}",
        f"{INFO}Registered a handler for saving a checkpoint on preemption",
        "Could not find a checkpoint, starting from scratch",
        f"{ERROR}OpKernel ('op: \"TPURoundRobin\"') for unknown op: TPURoundRobin",
        f"{ERROR}Could not set metric server port: INVALID_ARGUMENT: no SliceBuilder port",
        "x.py:1: RuntimeWarning: os.fork() was called, which will likely lead to a deadlock.",
        "train_loss=nan\n" + "train_loss=3.0\n" * 20,
        f"{ERROR}something new\n{STEPS}",
    ],
}


@pytest.mark.parametrize(
    ("innermost", "kind"),
    [
        ('"v/site-packages/orbax/checkpoint/types.py", line 2, in <module>', "version_mismatch"),
        ('"v/site-packages/lib/layers.py", line 2, in apply', "user_error"),
        ('"job/model.py", line 2, in <module>', "user_error"),
    ],
)
def test_a_package_that_cannot_be_imported_was_written_for_other_versions(innermost, kind):
    log = (
        'Traceback (most recent call last):\n  File "job/train.py", line 1, in <module>\n'
        f"  File {innermost}\nTypeError: wrap() got an unexpected keyword argument 'a'"
    )
    assert verdict_on(log).kind == kind


def test_a_trainer_that_is_installed_as_a_package_is_still_the_users_code():
    log = (
        "Traceback (most recent call last):\n"
        '  File "/usr/lib/python3.10/runpy.py", line 1, in _run_code\n'
        '  File "v/site-packages/job/train.py", line 9, in <module>\n'
        '  File "v/site-packages/job/train.py", line 2, in fit\n'
        "TypeError: unsupported operand"
    )
    assert verdict_on(log).kind == "user_error"


@pytest.mark.parametrize("newline", ["\\n", " "])
def test_a_traceback_on_one_line(newline):
    log = traceback("KeyError: 'text'").replace("\n", newline)
    assert verdict_on(f"replica 0 exited: {log}").summary == "KeyError: 'text'"


def test_a_warning_explains_only_a_failure_that_gives_no_reason():
    warning = f"{WARNING}Allocator (GPU_0_bfc) ran out of memory trying to allocate 1GiB\n"
    verdict = verdict_on(warning + traceback(f"{XLA}INTERNAL: failed"))
    assert (verdict.kind, verdict.action) == ("oom_device", "restart")
    assert verdict_on(warning + traceback("KeyError: 1")).kind == "user_error"


@pytest.mark.parametrize(
    "prefix",
    ["[rank3]: ", "(train pid=7, ip=10.0.0.1) ", "2026-01-05 10:00:00 10.0.0.1 [2] ", "stderr: "],
)
def test_a_launchers_prefix_does_not_hide_the_start_of_a_line(prefix):
    assert verdict_on(f"{prefix}Killed").kind == "oom_host"
    assert verdict_on(f"{prefix}Timeout (0:10:00)!").kind == "hang"


def test_gcloud_going_on_is_not_the_trainer_going_on():
    gcloud = "##### Command execution on worker 0 failed with exit status 1. Continuing."
    assert verdict_on(traceback("KeyError: 1") + gcloud).action == "stop"


@pytest.mark.parametrize(
    "start",
    ["metrics: using a stub. (ModuleNotFoundError)\n", "ERROR: 403 Forbidden\n" + "ok\n" * 99],
)
def test_a_complaint_at_the_start_does_not_hide_a_later_failure(start):
    assert verdict_on(f"{start}{ERROR}Halt is unexpected").kind == "hardware"


@pytest.mark.parametrize(
    "parent",
    [
        "OSError: Caught OSError in DataLoader worker process 0.\nOriginal ",
        "torch.multiprocessing.spawn.ProcessRaisedException:\n\n"
        "-- Process 0 terminated with the following error:\n",
    ],
)
def test_a_parents_exception_is_explained_by_the_childs_that_it_quotes(parent):
    child = traceback("OSError: 503 Service Unavailable", "_worker_loop")
    assert verdict_on(traceback(parent)[:-1] + child).kind == "transient"


def test_a_list_of_possible_causes_names_none():
    guess = "This can happen if the node was preempted or had a hardware failure."
    log = f"ray.exceptions.NodeDiedError: The node is dead. {guess}"
    assert verdict_on(log).kind == "peer_lost"

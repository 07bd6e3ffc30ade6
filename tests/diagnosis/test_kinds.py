"""Each way of failing, from one worker's log."""

import pytest

from tests.diagnosis.logs import CAUSED, STEPS, WHILE_HANDLING, traceback, verdict_on
from tests.diagnosis.test_wording import LINES as WORDINGS

XLA = "jaxlib.xla_extension.XlaRuntimeError: "
TF = "tensorflow.python.framework.errors_impl."
HBM = "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm. Used 20.5G of 15.7G hbm."
NO_BACKEND = "RuntimeError: Unable to initialize backend 'tpu': "

LINES = {
    ("preempted", "recreate"): [
        'This TPU has terminal state "PREEMPTED"',
        "I0105 10:00:00.1 1 train.py:9] Training stopped: Job is preempted.",
        "stopped by SIGTERM after 12 steps; the same command resumes",
    ],
    ("preempted", "restart"): ["TPU node-1 is in state READY, health UNHEALTHY_MAINTENANCE"],
    ("transient", "recreate"): ["Quota limit 'TPUV5PerProjectPerZoneForTPUAPI' exhausted"],
    ("transient", "wait"): [
        'There is no more capacity in the zone "us-east5-b"',
        "ERROR: [/usr/bin/ssh] exited with return code [255].",
        "E: Could not get lock /var/lib/dpkg/lock-frontend. It is held by process 9",
    ],
    ("transient", "restart"): [
        "Compute Engine Metadata server unavailable",
        "google.api_core.exceptions.ServiceUnavailable: 503 GET https://example.test/o",
        "TimeoutError: [Errno 110] Connection timed out",
        "OSError: We encountered an internal error. Please try again.",
        "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='h'): Read timed out.",
    ],
    ("auth", "restart"): [f"{STEPS}saved step 2\nOSError: 403 POST gs://b/4"],
    ("auth", "stop"): [
        "WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED!\nHost key verification failed.",
        "ERROR: Reauthentication failed.",
        "google.api_core.exceptions.Forbidden: 403 a@b does not have storage.objects.create access",
        "wandb.errors.UsageError: api_key not configured (no-tty).",
        f"{TF}PermissionDeniedError: Error executing an HTTP request: HTTP response code 401",
    ],
    ("version_mismatch", "stop"): [
        "F0000 00:00:1.1 4 client.cc:1] INVALID_ARGUMENT: Mismatched PJRT plugin PJRT API version",
        "F tpu/init_fns.inc:110] TpuThing_Create not available in this library.",
        "ValueError: Failed to deserialize the Mosaic module",
        "RuntimeError: jaxlib is version 0.4.1, but this version of jax requires version >= 0.5",
        "ImportError: _XLAC.so: undefined symbol: _ZN2at4Half",
        "AttributeError: module 'jax.random' has no attribute 'KeyArray'",
        f"{NO_BACKEND}INTERNAL: Failed to get global TPU topology.",
        f"WARNING:absl:No GPU/TPU found, falling back to CPU.\n{STEPS}",
    ],
    ("device_busy", "restart"): [
        f"{NO_BACKEND}ABORTED: The TPU is already in use by process with pid 77.",
        f"{NO_BACKEND}UNKNOWN: open(/dev/vfio/0): Device or resource busy",
        f"{NO_BACKEND}ABORTED: Internal error when accessing libtpu multi-process lockfile.",
    ],
    ("peer_lost", "restart"): [
        "x.py:1: UserWarning: TPU backend is slow. Did you run your code on all TPU hosts?",
        f"{XLA}DEADLINE_EXCEEDED: Barrier timed out.",
        "ray.exceptions.RayActorError: The actor died unexpectedly",
        f"{TF}UnavailableError: Socket closed",
        f"{XLA}ABORTED: task 1 unexpectedly tried to connect with a different incarnation.",
        "E0105 10:00:00.1 1 server.cc:9] Failed to add port to server",
    ],
    ("user_error", "stop"): [
        "You have reached IN_USE_ADDRESSES limit.",
        f"{XLA}INTERNAL: Core halted unexpectedly: An unexpected peer shows up in the launch group",
        "AssertionError: sync_global_devices name mismatch ('a')",
        "ModuleNotFoundError: No module named 'flax'",
        "train.py: error: unrecognized arguments: --fast",
        "bash: line 1: pyhton: command not found",
        "ValueError: the tokenizer has no padding token",
        f"{STEPS}TypeError: mul got incompatible shapes for broadcasting: (2,), (3,).",
    ],
    ("user_error", "restart"): [
        f"{STEPS}RuntimeError: the loader gave up",
        f"{STEPS}ValueError: bad batch",
        "RuntimeError: gradient checkpoint went wrong",
        "RuntimeError: Unknown device",
        traceback("oops: a class in lower case"),
        "OSError: odd",
    ],
    ("hang", "restart"): [
        "Timeout (0:10:00)!",
        "[rank1]:[E105 10:00:00.1 NCCL.cpp:6] Watchdog caught collective operation timeout: Work",
    ],
    ("oom_device", "stop"): [
        XLA + HBM,
        "Compilation failure: Ran out of memory in memory space vmem.",
        "ValueError: RESOURCE_EXHAUSTED: Error allocating device buffer",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
    ],
    ("oom_host", "restart"): [
        "The worker was OOM killed by the kernel",
        "run.sh: line 3:  4242 Killed                  python train.py",
        "RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed.",
        "RuntimeError: unable to write to file </torch_1_2>: No space left on device (28)",
        "Exception: process 0 terminated with signal SIGKILL",
        "MemoryError",
    ],
    ("disk_full", "stop"): [
        "OSError: [Errno 28] No space left on device",
        "ValueError: RESOURCE_EXHAUSTED: Error writing checkpoint: No space left on device",
    ],
    ("hardware", "restart"): [
        "E0105 10:00:00.1 9 net.cc:3] Detected failure SLICE_FAILURE_CHIP_DRIVER_ERROR",
        "Received Error Interrupt! fatal: true",
        f"{XLA}INTERNAL: Core halted unexpectedly",
    ],
    ("nan", "stop"): [
        "I0105 10:00:00.1 1 train.py:9] Training stopped: Aborting training due to NaN loss.",
        "RuntimeError: Loss is NaN",
        f"{STEPS}step 3 | loss nan | dt 0.1s",
    ],
    ("checkpoint", "restart"): [
        "ValueError: Found incomplete checkpoint at gs://b/7.",
        "I0105 10:00:00.1 1 train.py:9] Training stopped: Checkpointing failed.",
        "ValueError: Checkpoint 7 lacks its metadata",
        f"{STEPS}ValueError: The checkpoint folder does not exist",
        "RuntimeError: PytorchStreamReader failed reading zip archive",
    ],
    ("checkpoint", "stop"): [
        traceback("KeyError: 'a'", through="site-packages/orbax/checkpoint/restore.py"),
        "RuntimeError: Error(s) in loading state_dict for Net:",
        f"{STEPS}saved step 2\nstep 0 | loss 6.0",
    ],
    ("unknown", "restart"): [
        f"{XLA}INTERNAL: RET_CHECK failure",
        f"{XLA}RESOURCE_EXHAUSTED: no more streams",
        "Exception in device=TPU:3: something new",
        traceback("").rstrip(),
        "RuntimeError: UNKNOWN: something in the runtime",
        "Segmentation fault (core dumped)",
        "I0105 10:00:00.1 1 train.py:9] Training stopped: `load_next_batch()` failed",
    ],
    ("none", "none"): [
        STEPS,
        "I0105 10:00:00.1 1 xla_bridge.py:9] Unable to initialize backend 'rocm': NOT_FOUND",
        "I0105 10:00:00.1 1 pyconfig.py:9] Config param abort_on_nan_loss: True",
        f"ERROR: 503 Service Unavailable\n{STEPS}",
    ],
}


@pytest.mark.parametrize(
    ("expected", "log"),
    [(expected, log) for expected, logs in (*LINES.items(), *WORDINGS.items()) for log in logs],
)
def test_kind_and_action(expected, log):
    verdict = verdict_on(log)
    assert (verdict.kind, verdict.action) == expected


@pytest.mark.parametrize(
    ("exception", "summary"),
    [
        (XLA + HBM, "it needed 20.5G and had 15.7G"),
        (
            f"{TF}ResourceExhaustedError: From /job:worker/task:0:\n"
            "Attempting to reserve 3.5G. That was not possible. There are 1.5G free.",
            "it needed 3.5G and had 1.5G",
        ),
        (f"{NO_BACKEND}The TPU is already in use by process with pid 77.", "Process 77 holds"),
        ("job.errors.Overheated: too warm", "Overheated: too warm"),
    ],
)
def test_the_summary_gives_the_particulars(exception, summary):
    assert summary in verdict_on(traceback(exception)).summary


@pytest.mark.parametrize(
    "prefix",
    ["", "[rank3]: ", "\x1b[36m(train pid=7)\x1b[0m ", "2026-01-05 10:00:00 10.0.0.1 [2] ", "    "],
)
def test_a_launchers_prefix_changes_nothing(prefix):
    log = "\n".join(prefix + line for line in traceback("job.Odd: no batch").splitlines())
    assert verdict_on(log).summary == "Odd: no batch"


def test_a_notebooks_traceback_is_read_and_its_source_is_not():
    log = (
        "KeyError                       Traceback (most recent call last)\n"
        "<ipython-input-1> in <module>()\n"
        "      1 try: check('Loss is NaN')\n"
        "----> 2 except OSError: raise\n\n"
        "KeyError: 'text'"
    )
    assert verdict_on(log).summary == "KeyError: 'text'"


def test_an_excerpt_may_start_among_the_frames():
    assert verdict_on(traceback("KeyError: 1").partition("\n")[2]).summary == "KeyError: 1"


def test_tensorflow_gives_the_reason_below_a_second_stack():
    frames = '    File "job/train.py", line 1, in fit\n      step()\n' * 60
    log = traceback(f"{TF}InvalidArgumentError: Graph execution error:")
    assert verdict_on(f"{log}{frames}Gradient is NaN : Tensor had NaN values").kind == "nan"


@pytest.mark.parametrize(
    ("first", "link", "second", "summary"),
    [
        ("ValueError: bad", WHILE_HANDLING, f"{XLA}Barrier timed out", "ValueError: bad"),
        ("ValueError: bad", CAUSED, "RuntimeError: step failed", "ValueError: bad"),
        ("jax.errors.SimplifiedTraceback: frames", CAUSED, "RuntimeError: real", "Error: real"),
        ("KeyError: 'cache'", WHILE_HANDLING, "TypeError: real", "TypeError: real"),
        ("_queue.Empty", WHILE_HANDLING, "MemoryError", "host ran out of memory"),
        ("TransportError: 503", CAUSED, "RefreshError: no token", "failed for the moment"),
        ("ConnectionResetError: reset", CAUSED, "OSError: Max retries exceeded", "for the moment"),
    ],
)
def test_a_chain_is_explained_by_its_most_telling_link(first, link, second, summary):
    assert summary in verdict_on(traceback(first, "load") + link + traceback(second)).summary


def test_a_pools_own_error_and_its_sigterms_do_not_hide_the_childs():
    pool = "concurrent.futures.process.BrokenProcessPool: A process was terminated abruptly"
    after = "*** SIGTERM received by PID 8 (TID 8) on cpu 1 from PID 7\n" + traceback(pool)
    assert verdict_on(after).kind == "unknown"
    assert verdict_on(f"F0000 00:00:1.1 9 client.cc:1] {HBM}\n{after}").kind == "oom_device"


def test_an_error_that_was_survived_does_not_stop_the_run():
    log = "ERROR: 403 Forbidden\n" + "compiling\n" * 50
    assert verdict_on(log, exits={0: 1}).action == "restart"
    assert verdict_on(log + traceback("RuntimeError: odd")).summary == "RuntimeError: odd"


def test_a_flood_of_errors_does_not_push_out_the_cause():
    flood = "E0105 10:00:00.1 1 rpc.cc:1] Socket closed\n" * 500
    assert verdict_on(flood + traceback(XLA + HBM) + flood).kind == "oom_device"


@pytest.mark.parametrize(
    ("log", "code", "expected"),
    [
        ("", 1, ("unknown", "restart")),
        ("", 2, ("unknown", "restart")),
        ("steps cannot be 'x'. Use a whole number.", 2, ("user_error", "stop")),
        ("steps cannot be 'x'. Use a whole number.", 1, ("unknown", "restart")),
        ("", 127, ("user_error", "stop")),
        (STEPS, 137, ("oom_host", "restart")),
        (STEPS, -15, ("preempted", "recreate")),
        (STEPS, 139, ("unknown", "restart")),
        ("step 3 | loss nan", 0, ("nan", "stop")),
    ],
)
def test_an_exit_status_with_little_else(log, code, expected):
    verdict = verdict_on(log, exits={0: code})
    assert (verdict.kind, verdict.action) == expected


def test_an_exception_group_is_explained_by_its_member():
    log = (
        "  + Exception Group Traceback (most recent call last):\n"
        '  |   File "job/train.py", line 9, in <module>\n'
        "  | ExceptionGroup: loaders (1 sub-exception)\n"
        "  +-+---------------- 1 ----------------\n"
        "    | KeyError: 'text'\n"
    )
    assert verdict_on(log).summary == "KeyError: 'text'"

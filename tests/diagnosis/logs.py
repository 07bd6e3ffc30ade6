"""Small made-up logs, and ways to put them through the readers."""

from tpudeck_agent.diagnosis import FailureReader, diagnose
from tpudeck_agent.steps import StepReader

STEPS = "step 1 | loss 5.0 | dt 0.1s\nstep 2 | loss 4.0 | dt 0.1s\n"
MORE_STEPS = "".join(f"step {step} | loss 3.0 | dt 0.1s\n" for step in range(3, 30))
ECHO = (
    "F0105 10:05:00.000001 77 client.h:86] Terminating process because the JAX distributed "
    "service detected fatal errors. UNAVAILABLE: Task 0 heartbeat timeout.\n"
)
WHILE_HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"


def traceback(exception, outermost="<module>", through="job/model.py"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "job/train.py", line 9, in {outermost}\n'
        "    run()\n"
        f'  File "{through}", line 4, in run\n'
        '    raise Failure("No space left on device" if full else reason)\n'
        f"{exception}\n"
    )


def examine(log, at=None):
    reader, failures = StepReader(), FailureReader()
    for line in log.split("\n"):
        failures.feed(line, at, reader.feed(line))
    return failures


def verdict_on(*logs, exits=None):
    return diagnose({worker: log.split("\n") for worker, log in enumerate(logs)}, exits or {})


def through(*frames, raising, top="<module>"):
    """A traceback that passes through installed packages, each frame given as `FILE FUNCTION`."""
    lines = ["Traceback (most recent call last):", f'  File "job/train.py", line 9, in {top}']
    for frame in frames:
        path, function = frame.split()
        path = path if path.startswith(("/", "job/")) else f"/v/site-packages/{path}"
        lines += ["    run()", f'  File "{path}", line 4, in {function}']
    return "\n".join([*lines, "    run()", raising, ""])

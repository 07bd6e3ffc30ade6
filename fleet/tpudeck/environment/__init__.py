"""The trainer's own Python and packages, in `~/.tpudeck/env` on each worker.

`setup` installs into it and `verify` tries it. Neither is needed by a launch, which works with one
opaque string, the run's *environment*. Keep it in the run's record, with "" as its default:

1. `RunSpec` is checked: also call `check(spec)`, which refuses a bad `pip` or `python`.
2. The record is made: `environment=plan(spec)`, with `spec.sync` a folder of this machine. It is
   "" when there is nothing to install. `plan_again` is for a launch with stored code.
3. The `Assignment` is made: `setup=setup_script(record.spec, record.environment)`, in place of
   `spec.setup`, which it includes. It is pure, and None when there is nothing to do. It runs under
   bash in the folder that the code was put in, and takes a moment when nothing has changed.
4. The agent makes the job's PATH: `os.path.expanduser(BIN)` goes first, always, so that `python`
   is the trainer's after `tpudeck setup` too. The folder need not exist.
5. The command has started, and `not is_pinned(record.environment)`: store
   `await pinned(pool, record.slice, record.spec, record.environment)`, and publish the orders
   again if it differs. Do so at the end of the launch, and in the keeper for a run that started
   without one (a queued slice). Plain runs need it too: it is how what `tpudeck setup` installed
   comes back. It is one short command on worker 0, and raises HostError if that fails, which
   should not fail the launch.

From then on step 3 gives a script that installs those very versions, so recovery needs no more.
Nothing here imports `tpudeck.runs`, or asyncssh before it is used.
"""

from tpudeck.code.environment import (
    BIN,
    check,
    describe,
    is_pinned,
    pinned,
    plan,
    plan_again,
    setup_key,
    setup_script,
)
from tpudeck.environment.installing import setup
from tpudeck.environment.verifying import Verification, WorkerCheck, verify

__all__ = [
    "BIN",
    "Verification",
    "WorkerCheck",
    "check",
    "describe",
    "is_pinned",
    "pinned",
    "plan",
    "plan_again",
    "setup",
    "setup_key",
    "setup_script",
    "verify",
]

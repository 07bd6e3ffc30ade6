"""Run `tpudeck` in a process of its own, forked from one that has loaded the slow modules.

Loading them is most of a command's cost. The tests in tmux, of Ctrl-C and of the installed wheel
start it from nothing.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_SLOW = [
    "asyncio", "click", "google.api_core.retry", "google.auth.transport.requests",
    "google.cloud.billing_v1", "google.cloud.tpu_v2", "msgspec", "psutil", "sqlite3",
    "tpudeck.cloud.tpu.calls", "tpudeck.fleet", "tpudeck.hosts.workers", "tpudeck_tui.cli.hosts",
    "tpudeck_tui.cli.logs", "tpudeck_tui.cli.runs", "tpudeck_tui.cli.slices",
]  # fmt: skip
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(_SLOW)


def tpudeck(*arguments, timeout=200, typed=""):
    """Like `subprocess.run`. Its input is no terminal."""
    arguments = ["tpudeck", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = streams = [Path(folder, name) for name in ("in", "out", "err")]
        given.write_text(typed)
        process = _FORKS.Process(target=_main, args=(arguments, dict(os.environ), streams))
        process.start()
        process.join(timeout)
        if (status := process.exitcode) is None:
            process.kill()
            process.join()
            raise subprocess.TimeoutExpired(arguments, timeout, stderr=err.read_text())
        process.close()
        return subprocess.CompletedProcess(arguments, status, out.read_text(), err.read_text())


def _main(arguments, environment, streams):
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.argv, sys.stdin = arguments, os.fdopen(0, closefd=False)
    from tpudeck_tui.cli import main

    main()

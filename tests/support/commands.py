"""Run `tpudeck` in a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import warm


def tpudeck(*arguments, timeout=200, typed=""):
    """Like `subprocess.run`. Its input is no terminal."""
    command = [sys.executable, "-P", "-m", "tpudeck_tui", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_text(typed)
        with given.open() as stdin, out.open("a") as stdout, err.open("a") as stderr:
            process = warm.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise subprocess.TimeoutExpired(process.args, timeout, stderr=err.read_text()) from None
        finally:
            process.kill()
            process.wait()
        return subprocess.CompletedProcess(process.args, status, out.read_text(), err.read_text())

"""Move the clock of each Python process by $CLOCK_SHIFT seconds, and keep it on loopback."""

import os
import runpy
import time
from pathlib import Path

_shift, _time_ns = int(float(os.environ["CLOCK_SHIFT"]) * 1e9), time.time_ns
time.time_ns = lambda: _time_ns() + _shift
time.time = lambda: time.time_ns() / 1e9
runpy.run_path(str(Path(__file__).parents[2] / "support/guard/sitecustomize.py"))

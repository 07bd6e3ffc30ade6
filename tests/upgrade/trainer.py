"""A trainer that resumes from its run's folder, and writes down every line and signal."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

folder = Path(os.environ["BUCKET_MOUNT"], os.environ["TPUDECK_RUN"])
folder.mkdir(exist_ok=True)
worker, attempt = os.environ["TPUDECK_WORKER"], os.environ["TPUDECK_ATTEMPT"]
checkpoint, draft = folder / f"checkpoint.{worker}", folder / f"draft.{worker}"


def say(line):
    print(line, flush=True)
    with (folder / f"said.{worker}").open("a") as said:
        print(attempt, line, file=said)


def leave(*_):
    (folder / f"signalled.{attempt}.{worker}").touch()
    sys.exit(0)


signal.signal(signal.SIGTERM, leave)
say(f"process {os.getpid()} has seed {os.environ['SEED']} and {Path('made').read_text().strip()}")
saved = int(checkpoint.read_text()) if checkpoint.exists() else 0
if saved:
    say(f"resumed from step {saved}")
for step in itertools.count(saved + 1):
    draft.write_text(str(step))
    draft.replace(checkpoint)
    say(f"step {step} | loss {step % 7}.5")
    if (folder / "finish").exists():
        break
    time.sleep(0.3)

"""The background process, as `Emulator.start` launches it."""

import gc
import json
import os
import sys
import warnings
from pathlib import Path

if __name__ == "__main__":
    if os.fork():
        os._exit(0)  # the starter reaps this process at once, and so is left with no child
    warnings.filterwarnings("ignore", module="asyncssh")
    gc.set_threshold(20_000)  # at the default, collections take a tenth of its start

    from tpudeck_emulator.daemon import run

    run(Path(sys.argv[1]), **json.loads(sys.argv[2]))

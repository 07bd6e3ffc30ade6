"""An emulator for the length of a test, held to Google's discovery documents."""

import contextlib
import os

from tests.support.discovery import violations
from tpudeck_emulator import Emulator


@contextlib.contextmanager
def running_emulator(directory, scenario="empty", *, bad_requests=False, answers=()):
    """Yield a running emulator; afterwards, check all that was said to it and by it.

    Pass `bad_requests=True` to send malformed requests on purpose. The emulator must refuse them,
    and its replies are still checked.
    """
    emulator = Emulator.start(
        directory, scenario, owner_pid=os.getpid(), record_traffic=True, answers=answers
    )
    try:
        yield emulator
    finally:
        emulator.stop()
    found = violations(emulator.traffic(), bad_requests=bad_requests)
    assert not found, "the traffic breaks the discovery documents:\n" + "\n".join(found)
    log = (emulator.directory / "emulator.log").read_text()
    assert "Traceback" not in log, f"the emulator itself raised:\n{log}"

"""A named pipe through which the agent and the runner tell each other to look at their files."""

import contextlib
import os


class Wakeup:
    def __init__(self, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        # Holding both ends means that neither side ever waits for the other to exist.
        self.fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self.fd, b".")

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 65536)

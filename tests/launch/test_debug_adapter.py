"""Whoever attaches to debugpy can run any code, so a worker's other users may not."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tpudeck.workflows import debug_adapter

# In the place of debugpy's adapter: it greets one caller.
ADAPTER = """
import socket
with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    listener.accept()[0].sendall(b"hello")
"""
NOBODY = 65534

pytestmark = pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="workers run Linux")


def test_only_a_socket_that_this_user_holds_counts(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        called = listener.getsockname()
        with socket.create_connection(called) as connection:
            caller = connection.getsockname()
            assert debug_adapter._is_own(caller, called)
            with monkeypatch.context() as patched:
                patched.setattr(os, "getuid", lambda uid=os.getuid(): uid + 1)  # noqa: B008
                assert not debug_adapter._is_own(caller, called)
        assert not debug_adapter._is_own(caller, called)


@pytest.mark.parametrize("stranger", [False, True])
def test_the_adapter_hears_its_own_user_alone(tmp_path, stranger):
    disguise = f"import os; os.getuid = lambda: {NOBODY}\n" if stranger else ""
    (tmp_path / "__main__.py").write_text(disguise + ADAPTER)
    start = [sys.executable, debug_adapter.__file__, tmp_path]
    with subprocess.Popen(start, stdout=subprocess.PIPE) as adapter:
        try:
            address = "127.0.0.1", int(adapter.stdout.readline())
            with socket.create_connection(address, timeout=30) as connection:
                assert connection.recv(5) == (b"" if stranger else b"hello")
        finally:
            adapter.kill()

"""The `startup-script` in a host's metadata, run as the guest agent runs it."""

import asyncio
import contextlib
import shlex
import subprocess
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpudeck_emulator.host.host import Host


def run(host: "Host", script: str, group: int) -> asyncio.Future[int] | None:
    """Start the script as root. Returns its exit status to come. Nothing runs it again."""
    disk = host.disk
    file, log = disk.tmp / "startup-script", disk.root / "var/log/startup-script.log"

    def note(text: str) -> None:
        if host.is_on:  # a script that dies with the power leaves no last word
            with contextlib.suppress(OSError), log.open("a") as output:
                output.write(f"startup-script {text}\n")

    # Started through bash, a script may have a #! line or go without.
    # The guest agent reads its output from a pipe, until all that it has started have closed that.
    argv = ["bash", "-o", "pipefail", "-c", f"{shlex.quote(str(file))} 2>&1 | cat"]
    try:
        file.write_bytes(script.encode(errors="replace"))
        file.chmod(0o700)
        with log.open("ab") as output:
            stdio = (subprocess.DEVNULL, output.fileno(), output.fileno())
            env = host.environment("root")
            process = host.machine.processes.spawn(group, argv, env, disk.root, stdio)
    except OSError as error:
        note(f"did not start: {error}")
        return None
    process.status.add_done_callback(lambda end: note(f"exit status {end.result()}"))
    return process.status

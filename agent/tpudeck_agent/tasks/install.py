"""Put an unpacked bundle into service. Running it again, or over an older agent, is safe."""

import getpass
import marshal
import os
import subprocess
import sys
import zipfile
from importlib.util import MAGIC_NUMBER, source_hash

from tpudeck_agent.protocol.layout import COMPILED, Layout
from tpudeck_agent.system import units

_UNCHECKED = (1).to_bytes(4, "little")  # the flags of a hash-based .pyc that is taken on trust


def install(layout: Layout) -> None:
    os.chmod(layout.root, 0o700)
    user = getpass.getuser()
    _refuse_if_taken(user)
    archive = _with_bytecode(layout.archive)
    rendered = units.render(user, sys.executable, archive, layout.root)
    for name, text in rendered.items():
        _sudo("tee", f"/etc/systemd/system/{name}", stdin=text)
    _sudo("mkdir", "-p", os.path.dirname(units.NEEDRESTART))
    _sudo("tee", units.NEEDRESTART, stdin=units.NEVER_RESTARTED)
    draft = f"{layout.current}.{os.getpid()}"
    os.symlink(os.path.dirname(archive), draft)
    os.replace(draft, layout.current)
    # Otherwise logind removes the trainer's shared memory when its owner's last login ends.
    _sudo("loginctl", "enable-linger", user)
    _sudo("systemctl", "daemon-reload")
    _sudo("systemctl", "enable", units.AGENT)
    _sudo("systemctl", "restart", units.AGENT)


def _with_bytecode(archive: str) -> str:
    """Copy the zipapp with bytecode, since Python caches none and compiling is half of a start.

    A Python of another version passes over this bytecode, and reads the source beside it.
    It goes in a file of its own, the same each time, as an agent may be starting from the last one.
    """
    target = os.path.join(os.path.dirname(archive), COMPILED)
    draft = f"{target}.{os.getpid()}"
    with zipfile.ZipFile(archive) as plain, zipfile.ZipFile(draft, "w") as compiled:
        for name in (name for name in plain.namelist() if name.endswith(".py")):
            compiled.writestr(name, source := plain.read(name))
            code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
            compiled.writestr(f"{name}c", MAGIC_NUMBER + _UNCHECKED + source_hash(source) + code)
    os.replace(draft, target)
    return target


def _refuse_if_taken(user: str) -> None:
    command = ["systemctl", "show", "-p", "User", "-p", "ActiveState", units.RUNNER]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    runner = dict(line.partition("=")[::2] for line in shown.splitlines())
    if runner.get("ActiveState") == "active" and runner.get("User", user) != user:
        owner = runner["User"]
        sys.exit(f"{owner} has a run on this host. Ask them to end it with `tpudeck kill`.")


def _sudo(*command: str, stdin: str = "") -> None:
    done = subprocess.run(["sudo", "-n", *command], input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(
            f"`sudo {' '.join(command)}` failed: {done.stderr.strip()}\n"
            "The agent needs systemd and sudo without a password."
            " With OS Login, sudo comes with roles/compute.osAdminLogin."
        )

"""The host: its hardware, its commands and its system packages."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

from tpudeck_agent.environment.programs import Failed, say
from tpudeck_agent.protocol import layout

ROOT = Path.home() / layout.ROOT
_GOOGLE, _NVIDIA = "0x1ae0", "0x10de"
# The vendor alone proves nothing: any Compute Engine VM has Google's disks and network cards.
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_APT_LOCKS = "/var/lib/dpkg/lock-frontend:/var/lib/dpkg/lock:/var/lib/apt/lists/lock"
_APT_TIMEOUT = 1200
_APT_SETTING = "/etc/apt/apt.conf.d/80tpudeck"


def succeeds(*command: str | Path, quietly: bool = False) -> bool:
    sink = subprocess.DEVNULL if quietly else None
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
    except OSError:
        return False
    return done.returncode == 0


def hardware() -> str:
    """Return tpu, gpu or cpu by the PCI bus, which needs neither a driver nor free chips."""
    if named := os.environ.get("TPUDECK_HARDWARE"):
        if named not in ("tpu", "gpu", "cpu"):
            raise Failed(f"TPUDECK_HARDWARE cannot be {named!r}. Use tpu, gpu or cpu.")
        return named
    for device in Path("/sys/bus/pci/devices").glob("*"):
        vendor = (device / "vendor").read_text().strip()
        if vendor == _GOOGLE and (device / "device").read_text().strip() in _TPU_CHIPS:
            return "tpu"
        if vendor == _NVIDIA:
            return "gpu"
    return "cpu"


def wait_for_apt() -> None:
    """Wait for apt's locks. Ubuntu upgrades itself after its first boot, just as setup runs."""
    if os.path.isdir(os.path.dirname(_APT_SETTING)) and not os.path.exists(_APT_SETTING):
        # The upgrade lets go between its steps, so apt itself has to be patient as well.
        with contextlib.suppress(OSError):
            setting = f'DPkg::Lock::Timeout "{_APT_TIMEOUT}";\n'.encode()
            subprocess.run(["sudo", "-n", "tee", _APT_SETTING], input=setting, capture_output=True)
    deadline, told = time.monotonic() + _APT_TIMEOUT, ""
    while holder := _apt_holder():
        if holder != told:
            say(f"waiting for the apt lock, which process {holder} holds")
            told = holder
        if time.monotonic() > deadline:
            raise Failed(
                f"Process {holder} has held the apt lock for {_APT_TIMEOUT // 60} minutes."
                " See what it is doing with `tpudeck ssh`, and try again."
            )
        time.sleep(0.5)


def _apt_holder() -> str:
    """Return the pid that holds a lock of apt's, from /proc, as only root may open the files."""
    files = set()
    for path in os.environ.get("TPUDECK_APT_LOCKS", _APT_LOCKS).split(":"):
        with contextlib.suppress(OSError):
            stat = os.stat(path)
            files.add(f"{os.major(stat.st_dev):02x}:{os.minor(stat.st_dev):02x}:{stat.st_ino}")
    locks = map(str.split, Path("/proc/locks").read_text().splitlines())
    return next((lock[-4] for lock in locks if lock[-3] in files), "")


def apt_install(*packages: str) -> None:
    apt = "sudo", "-n", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"
    for _ in range(3):  # `update` does not wait for its lock
        wait_for_apt()
        say(f"installing {' '.join(packages)} with apt")
        if succeeds(*apt, "update") and succeeds(*apt, "install", "-y", *packages):
            return
    raise Failed(
        f"apt could not install {' '.join(packages)}. It needs sudo without a password, and a way"
        " out to the internet."
    )


def require_git() -> None:
    if not shutil.which("git"):
        apt_install("git")

"""Packages come from a folder of tiny wheels, since the tests may not reach an index."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tpudeck.code import environment
from tpudeck.hosts import programs
from tpudeck.hosts.bundle import bundle

PYTHON = f"3.{sys.version_info.minor}"


class Wheels:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def publish(self, name, version, *requires, files=None, tag="py3-none-any"):
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        fields = [f"Name: {name}", f"Version: {version}", "Provides-Extra: tpu"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        files = {
            **(files or {f"{module}.py": f"__version__ = {version!r}\n"}),
            f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(self.folder / f"{module}-{version}-{tag}.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(file, text)

    def publish_uv(self):
        self.publish("uv", "0.9")
        with zipfile.ZipFile(next(self.folder.glob("uv-*")), "a") as wheel:
            program = zipfile.ZipInfo("uv-0.9.data/scripts/uv")
            program.external_attr = 0o100755 << 16
            wheel.writestr(program, f'#!/bin/sh\nexec "{find_uv_bin()}" "$@"\n')

    def publish_jax(self, minor):
        self.publish("jax", f"0.{minor}", f'libtpu=={minor}; extra == "tpu"')
        self.publish("libtpu", str(minor))


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    """It is made before the emulator, whose hosts take pip's variables from this process."""
    wheels = Wheels(tmp_path / "wheels")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels.folder))
    return wheels


@pytest.fixture
def box(lab):
    """A slice of two workers that have uv."""
    lab.up("box", "v4-16")
    link = f"mkdir -p ~/.local/bin && ln -s {shlex.quote(find_uv_bin())} ~/.local/bin/uv"
    lab("ssh", "box", link, "-w", "all")
    return lab


class Host:
    """A bare TPU host as far as a setup script can tell, at no cost of an emulator."""

    def __init__(self, home: Path, wheels):
        self.home = home
        (tools := home / ".local/bin").mkdir(parents=True)
        (tools / "uv").symlink_to(find_uv_bin())
        (tools / "python3").symlink_to(os.path.realpath(sys.executable))
        self.env = {
            "HOME": str(home),
            "PATH": f"{home}/.tpudeck/env/bin:{tools}:/usr/bin:/bin",
            "TPUDECK_HARDWARE": "tpu",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheels.folder),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_OFFLINE": "1",
        }
        unpack = ["bash", "-c", bundle().unpack_command()]
        subprocess.run(unpack, cwd=home, input=bundle().data, check=True)

    def start(self, command, cwd=None):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        folder = cwd or self.home
        return subprocess.Popen(
            ["bash", "-c", command], cwd=folder, env=self.env, text=True, **pipes
        )

    def run(self, command, cwd=None, expect=0):
        process = self.start(command, cwd)
        said = process.communicate()[0]
        assert process.returncode == expect, said
        return said

    def prepare(self, spec, planned=None, expect=0):
        script = environment.setup_script(spec, planned or environment.plan(spec))
        return self.run(script, spec.sync, expect)

    def pins(self):
        archive = f"{bundle().folder}/agent.pyz"
        return self.run(f"{programs.COMMAND} {archive} environment.pins:read <<< '{{}}'")

    def versions(self, *modules):
        program = f"for name in {modules}: print(__import__(name).__version__)"
        return self.run(f"python -c {shlex.quote(program)}").split()


@pytest.fixture
def new_host(tmp_path, wheels):
    return lambda: Host(tmp_path / f"host {len(list(tmp_path.iterdir()))}", wheels)

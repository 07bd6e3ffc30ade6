"""What a launch installs on a host, and what a recovery installs on the next."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest

from tests.environment.conftest import PYTHON, Wheels
from tpudeck import InvalidInput, RunSpec
from tpudeck.code import environment
from tpudeck.hosts.bundle import bundle

PYPROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\n'
LOOSE = PYPROJECT + 'dependencies = [\n  "jax",\n]\n'


@pytest.fixture
def project(tmp_path, wheels):
    for minor in (8, 9):
        wheels.publish_jax(minor)
    (folder := tmp_path / "my project").mkdir()

    def write(files):
        for name, text in files.items():
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return RunSpec("python train.py", sync=str(folder))

    return write


def held_to(host, spec):
    return json.dumps(
        json.loads(environment.plan(spec) or "{}") | {"pins": json.loads(host.pins())}
    )


def test_a_plain_run_has_nothing_to_set_up(project):
    spec = project({"pyproject.toml": "[tool.ruff]\n", "requirements.txt": "# none yet\n"})
    assert environment.setup_script(spec, environment.plan(spec)) is None
    own = RunSpec("x", sync=project({"requirements.txt": "jax"}).sync, setup="make deps")
    assert environment.setup_script(own, environment.plan(own)) == "make deps"


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "-r base.txt\n", "base.txt": "jax==0.8\n"},
        {"requirements.txt": "jax==0.8\r\n".encode("utf-16")},
        {"pyproject.toml": PYPROJECT + 'dependencies = ["jax<0.9"]\n'},
        {"pyproject.toml": LOOSE, "requirements.txt": "jax==0.8\n"},
        {"pyproject.toml": LOOSE, "poetry.lock": '[[package]]\nname = "jax"\nversion = "0.8"\n'},
    ],
    ids=["included", "utf-16", "pyproject", "both", "poetry"],
)
def test_a_projects_pin_of_jax_is_kept_and_gets_the_libtpu_that_fits(project, new_host, files):
    (host := new_host()).prepare(project(files))
    assert host.versions("jax", "libtpu") == ["0.8", "8"]


def test_a_lock_file_wins_over_what_has_been_released_since(project, new_host, wheels):
    spec, host = project({"pyproject.toml": LOOSE}), new_host()
    host.run(f"uv lock --no-index --find-links {wheels.folder}", spec.sync)
    wheels.publish_jax(10)
    assert "installing from uv.lock" in host.prepare(spec)
    assert host.versions("jax", "libtpu") == ["0.9", "9"]


def test_a_relaunch_installs_only_when_a_requirement_has_changed(project, new_host):
    spec, host = project({"requirements.txt": "-r base.txt", "base.txt": "jax"}), new_host()
    host.prepare(spec)
    assert host.prepare(spec) == "tpudeck: the environment is up to date\n"
    host.prepare(project({"base.txt": "jax==0.8"}))
    assert host.versions("jax", "libtpu") == ["0.8", "8"]


def test_a_recovery_gets_the_versions_first_resolved(project, new_host, wheels):
    for name in ("flax", "optax", "orbax-checkpoint", "gcsfs", "wandb", "extra"):
        wheels.publish(name, "1")
    own = f"cd / && uv pip install -U --no-index -f {wheels.folder} extra && exit 0"
    spec = RunSpec("python train.py", pip="wandb", python=PYTHON, setup=own)
    (first := new_host()).prepare(spec)
    pinned = held_to(first, spec)

    wheels.publish_jax(10)
    for name in ("flax", "wandb", "extra"):
        wheels.publish(name, "2")
    (second := new_host()).prepare(spec, pinned)
    assert second.versions("jax", "libtpu", "flax", "wandb", "extra") == ["0.9", "9", "1", "1", "1"]

    (wheels.folder / "wandb-1-py3-none-any.whl").unlink()
    said = new_host().prepare(spec, pinned)
    assert "wandb==1 is no longer to be had, so the run goes on with wandb==2" in said
    script = environment.setup_script(spec, pinned)
    if shellcheck := shutil.which("shellcheck"):
        subprocess.run([shellcheck, "-s", "bash", "-"], input=script, text=True, check=True)


def test_a_setup_that_uses_apt_waits_for_its_lock(new_host, tmp_path):
    host = new_host()
    host.env["TPUDECK_APT_LOCKS"] = str(lock := tmp_path / "lock-frontend")
    (sudo := host.home / ".local/bin/sudo").write_text("#!/bin/sh\n")
    sudo.chmod(0o755)
    spec = RunSpec("x", setup="sudo apt-get install -y ffmpeg && touch installed")
    with open(lock, "w") as upgrade:
        fcntl.lockf(upgrade, fcntl.LOCK_EX)
        setup = host.start(environment.setup_script(spec, environment.plan(spec)))
        assert f"waiting for the apt lock, which process {os.getpid()}" in setup.stdout.readline()
        assert not (host.home / "installed").exists()
    setup.communicate()
    assert (host.home / "installed").exists()


def test_a_setup_that_fails_midway_fails_with_its_own_status(new_host):
    spec = RunSpec("x", python=PYTHON, setup="set -e\n(exit 7)\necho went on")
    assert "went on" not in new_host().prepare(spec, expect=7)


def test_a_project_that_is_a_package_comes_back_editable(project, new_host):
    backend = (
        "import shutil\n"
        "def build_editable(folder, *_, **__):\n"
        "    return shutil.copy('mine-1-py3-none-any.whl', folder).rpartition('/')[2]\n"
    )
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    first, second = new_host(), new_host()
    for host in (first, second):
        Wheels(folder := host.home / "workdir").publish("mine", "1", "jax")
        (folder / "backend.py").write_text(backend)
        (folder / "pyproject.toml").write_text(LOOSE + system)
    first.prepare(spec := RunSpec("x", sync=str(first.home / "workdir")))
    pinned = held_to(first, spec)
    said = second.prepare(RunSpec("x", sync=str(second.home / "workdir")), pinned)
    assert "first resolved" in said and "installing from" not in said
    assert json.loads(second.pins())["packages"]["mine"] == "-e ~/workdir"


def test_a_python_that_cannot_be_had_leaves_the_old_environment(project, new_host):
    spec, host = project({"requirements.txt": "jax"}), new_host()
    host.prepare(spec)
    assert "There is no Python 3.99 here" in host.prepare(RunSpec("x", python="3.99"), expect=1)
    assert host.versions("jax") == ["0.9"]


@pytest.mark.parametrize("wrong", [{"python": "latest"}, {"pip": "'jax"}])
def test_a_mistyped_requirement_is_refused_before_any_host_is_asked(wrong):
    with pytest.raises(InvalidInput):
        environment.check(RunSpec("x", **wrong))


def test_only_rerun_setup_installs_an_unchanged_package_again(new_host, wheels):
    wheels.publish("tokens", "1")
    host, spec = new_host(), RunSpec("true", pip="--no-deps tokens")
    host.prepare(spec)
    (module,) = host.home.glob(".tpudeck/env/lib/*/site-packages/tokens.py")
    module.unlink()  # it may be a hard link into uv's cache
    module.write_text("__version__ = 'damaged'")
    assert "up to date" in host.prepare(spec)
    host.prepare(RunSpec("true", pip=spec.pip, rerun_setup=True))
    assert host.versions("tokens") == ["1"]


def test_a_wheel_that_is_built_anew_under_its_name_is_installed_anew(new_host, wheels):
    host = new_host()
    for content in ("first", "second"):
        wheels.publish("own", "1", files={"own.py": f"__version__ = {content!r}"})
        (wheel,) = wheels.folder.glob("own-*")
        host.prepare(RunSpec("true", pip=f"--no-deps ./{wheel.name}", sync=str(wheels.folder)))
        assert host.versions("own") == [content]


def test_a_runs_packages_are_those_asked_for_until_they_are_pinned(project, new_host):
    assert environment.packages("") == environment.packages('{"pins": {}}') == ()
    assert environment.packages(environment.plan(RunSpec("x", pip="a b==2"))) == ("a", "b==2")
    assert "flax" in environment.packages(environment.plan(RunSpec("x", python=PYTHON)))
    spec = project({"requirements.txt": "jax"})
    assert environment.packages(environment.plan(spec)) == (".",)
    (host := new_host()).prepare(spec)
    assert environment.packages(held_to(host, spec)) == ("jax==0.9", "libtpu==9")


def test_a_run_that_sets_its_own_home_is_still_set_up(new_host, tmp_path):
    host = new_host()
    host.env |= {"HOME": str(tmp_path), "PYTHONPATH": f"src:{host.home}/{bundle().folder}/lib"}
    assert "done" in host.prepare(RunSpec("x", python=PYTHON, setup="echo done"))

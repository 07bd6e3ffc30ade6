"""Projects in the shapes that public ones have, through the real installer and the real uv."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.environment.conftest import PYTHON, Wheels
from tests.environment.test_installing import PYPROJECT, held_to
from tpudeck import InvalidInput, RunSpec
from tpudeck.code import environment, pyproject

# A build back end that needs no index. The wheel's version and needs come from the project.
BACKEND = """\
import os, zipfile
def build_editable(folder, *_, **__):
    version = os.environ["SETUPTOOLS_SCM_PRETEND_VERSION_FOR_MY_MODEL"] if SCM else "1"
    info, name = f"my_model-{version}.dist-info", f"my_model-{version}-py3-none-any.whl"
    head = f"Metadata-Version: 2.1\\nName: my-model\\nVersion: {version}\\nProvides-Extra: tpu\\n"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("my_model.py", f"__version__ = {version!r}")
        wheel.writestr(f"{info}/METADATA", head + "".join(f"Requires-Dist: {n}\\n" for n in NEEDS))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
SETUP_PY = "from setuptools import setup\nsetup(name='my-model', extras_require={'tpu': []})\n"
POETRY = '[tool.poetry]\nname = "mine"\nversion = "1"\n[tool.poetry.dependencies]\n'


@pytest.fixture
def install(new_host, wheels):
    """Launch a project on a new TPU host. Gives the host, with what it `said` and the `spec`."""
    for minor in (8, 9):
        wheels.publish_jax(minor)
    wheels.publish("attrs", "1")

    def launch(files, host=None, expect=0):
        host = host or new_host()
        for name, text in files.items():
            (path := host.home / "workdir" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        host.spec = RunSpec("python train.py", sync=str(host.home / "workdir"))
        host.said = host.prepare(host.spec, expect=expect)
        return host

    return launch


def before_uv(host, command):
    (uv := host.home / ".local/bin/uv").unlink()
    uv.write_text(f'#!/bin/sh\n{command}\nexec "{find_uv_bin()}" "$@"\n')
    uv.chmod(0o755)
    return host


def line(host):
    return environment.describe(host.spec, environment.plan(host.spec), "tpu")


def as_setuptools(wheels, *needs):
    backend = (
        f"SCM, NEEDS = False, {needs}\n{BACKEND}\nimport sys; __legacy__ = sys.modules[__name__]"
    )
    files = {"setuptools/__init__.py": "", "setuptools/build_meta.py": backend}
    wheels.publish("setuptools", "80", files=files)


@pytest.fixture
def old_jax(wheels, tmp_path):
    """A JAX whose libtpu is only in the folder that this gives."""
    wheels.publish("jax", "0.4", 'libtpu-nightly==4; extra == "tpu"')
    Wheels(links := tmp_path / "links").publish("libtpu-nightly", "4")
    return links


@pytest.mark.parametrize("pin", ["jax == 0.4", "jax[tpu]==0.4"])
def test_an_old_jax_gets_its_libtpu_from_googles_page(install, new_host, old_jax, pin):
    page = "https://storage.googleapis.com/jax-releases/libtpu_releases.html"
    host = before_uv(new_host(), f"sed -i 's#{page}#{old_jax}#' .tpudeck-*.txt 2>/dev/null")
    install({"requirements.txt": pin}, host)
    assert host.versions("jax", "libtpu_nightly") == ["0.4", "4"]
    assert f"-f {page}" in json.loads(host.pins())["indexes"]


def test_a_projects_own_links_serve_its_libtpu_too(install, old_jax):
    host = install({"requirements.txt": f"-f {old_jax}\njax==0.4\n"})
    assert host.versions("libtpu_nightly") == ["4"]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (
            {
                "pyproject.toml": PYPROJECT + 'dependencies = ["attrs"]\n'
                '[project.optional-dependencies]\ntpu = ["jax[tpu]==0.8"]\ngpu = ["nothing"]\n'
            },
            "pyproject.toml, the extra tpu",
        ),
        (
            {"pyproject.toml": PYPROJECT + '[dependency-groups]\ntpu = ["jax==0.8", "attrs"]\n'},
            "pyproject.toml, the group tpu",
        ),
        (
            {
                "pyproject.toml": POETRY + 'python = "^3.9"\nattrs = "*"\n'
                'nothing = {version = "1", optional = true}\n'
                '[tool.poetry.group.tpu.dependencies]\njax = "0.8"\n'
            },
            "pyproject.toml",
        ),
        (
            {"requirements.txt": "attrs", "requirements-tpu.txt": "jax==0.8"},
            "requirements.txt, requirements-tpu.txt",
        ),
        (
            {"requirements.txt": "attrs\njax==0.9", "requirements/tpu.txt": "attrs\njax==0.8"},
            "requirements/tpu.txt",
        ),
        (
            {"model/requirements.txt": "attrs\njax==0.8", "docs/requirements.txt": "nothing"},
            "model/requirements.txt",
        ),
        (
            {"model/requirements.txt": "attrs", "model/requirements-tpu.txt": "jax==0.8"},
            "model/requirements.txt, model/requirements-tpu.txt",
        ),
        (
            {"requirements-cpu.txt": "attrs\njax==0.8", "tools/requirements.txt": "nothing"},
            "requirements-cpu.txt",
        ),
        (
            {
                "pyproject.toml": PYPROJECT
                + '[project.optional-dependencies]\ncore = ["attrs"]\nTPU = ["jax==0.8"]\n'
            },
            "pyproject.toml, the extra core, the extra tpu",
        ),
        (
            {
                "pyproject.toml": PYPROJECT + 'dependencies = ["attrs", "jax"]\n'
                "[tool.poetry]\npackage-mode = false\n"
                '[tool.poetry.dependencies]\njax = "0.8"\n'
                '[build-system]\nrequires = ["nothing"]\n'
            },
            "pyproject.toml",
        ),
    ],
    ids=[
        *("extra", "group", "poetry", "added file", "other file", "nested file", "nested files"),
        *("cpu file", "core extra", "poetry 2"),
    ],
)
def test_what_a_project_lists_for_tpus_is_installed(install, files, named):
    host = install(files)
    assert host.versions("jax", "libtpu", "attrs") == ["0.8", "8", "1"]
    assert line(host) == f"The hosts install from {named}."


def test_a_lock_files_tpu_extra_is_installed(install, new_host, wheels):
    listed = PYPROJECT + '[project.optional-dependencies]\ntpu = ["jax==0.8"]\n'
    (folder := (host := new_host()).home / "workdir").mkdir()
    (folder / "pyproject.toml").write_text(listed)
    host.run(f"uv lock --no-index --find-links {wheels.folder}", folder)
    assert install({}, host).versions("jax", "libtpu") == ["0.8", "8"]


@pytest.mark.parametrize("more", [{}, {"requirements.txt": "attrs"}])
def test_a_setup_py_is_installed_with_its_tpu_extra(install, wheels, more):
    as_setuptools(wheels, "attrs", 'jax==0.8; extra == "tpu"')
    host = install({"setup.py": SETUP_PY, **more})
    assert host.versions("my_model", "attrs", "libtpu") == ["1", "1", "8"]


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "from distutils.core import setup\nsetup(name='my-model')"},
        {
            "setup.cfg": "[options]\ninstall_requires = jax",
            "pyproject.toml": '[build-system]\nrequires = ["setuptools"]',
        },
    ],
    ids=["distutils", "setup.cfg"],
)
def test_older_kinds_of_package_are_installed(install, wheels, files):
    as_setuptools(wheels, "jax")
    assert install(files).versions("my_model", "libtpu") == ["1", "9"]


@pytest.mark.parametrize("tool", ["setuptools.dynamic", "hatch.metadata.hooks.requirements_txt"])
def test_an_extra_that_is_read_from_a_file_is_installed_and_follows_it(install, tool):
    needs = """[open("lists/chips.txt").read() + '; extra == "tpu"']"""
    files = {
        "backend.py": f"SCM, NEEDS = False, {needs}\n{BACKEND}",
        "lists/chips.txt": "jax==0.8",
        "pyproject.toml": '[project]\nname = "my-model"\nversion = "1"\n'
        'dynamic = ["optional-dependencies"]\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[tool.{tool}.optional-dependencies]\ntpu = ["lists/chips.txt"]\n',
    }
    host = install(files)
    assert host.versions("jax", "libtpu") == ["0.8", "8"]
    key = environment.setup_key(host.spec, environment.plan(host.spec))
    now = json.loads(install({"lists/chips.txt": "jax==0.9"}, host).pins())["packages"]
    assert (now["jax"], now["libtpu"]) == ("jax==0.9", "libtpu==9")
    assert environment.setup_key(host.spec, environment.plan(host.spec)) != key


def test_an_ignored_lock_is_not_named_and_hides_no_change(tmp_path):
    (tmp_path / "uv.lock").write_text("")
    spec, keys = RunSpec("x", sync=str(tmp_path)), set()
    for wish in ("jax==0.8", "jax==0.9"):
        (tmp_path / "requirements.txt").write_text(wish)
        planned = environment.plan(spec, ["requirements.txt"])
        keys.add(environment.setup_key(spec, planned))
    assert environment.describe(spec, planned, "tpu") == "The hosts install from requirements.txt."
    assert len(keys) == 2


def test_a_run_that_was_stored_without_facts_recovers_and_is_repeated(install, new_host, wheels):
    stored = {"install": {"pip": [], "python": None, "project": True, "usual": False}}
    first = install({"requirements.txt": "jax"})
    held = json.dumps(stored | {"pins": json.loads(first.pins())})
    wheels.publish_jax(10)
    again = RunSpec("python train.py")
    for planned, jax in [
        (held, "0.9"),
        (json.dumps(stored), "0.10"),
        (environment.plan_again(again, first.spec, held, moved=True), "0.9"),
        (environment.plan_again(again, first.spec, held, moved=False), "0.10"),
    ]:
        (host := new_host()).prepare(first.spec, planned)
        assert host.versions("jax") == [jax]
        for spec in (again, first.spec):
            assert environment.describe(spec, planned, "tpu").startswith("The hosts install")


def test_a_stale_setup_py_does_not_keep_the_requirements_out(install, wheels):
    as_setuptools(wheels, "a-package-that-is-gone")
    assert install({"setup.py": SETUP_PY, "requirements.txt": "jax"}).versions("libtpu") == ["9"]
    install({"setup.py": SETUP_PY}, expect=1)


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({}, "no list"),
        ({"environment.yml": ""}, "conda"),
        ({"requirements-gpu.txt": "jax"}, "other chips"),
    ],
)
def test_the_launch_says_when_it_installs_nothing(tmp_path, files, why):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    spec = RunSpec("python train.py", sync=str(tmp_path))
    said = environment.describe(spec, environment.plan(spec), "tpu")
    assert said.startswith("Nothing is installed") and why in said


def test_an_environment_that_cannot_use_the_chips_is_not_called_ready(install):
    said = install({"requirements.txt": "attrs"}).said
    assert "ready" not in said and "nothing that can use the TPU" in said
    assert "ready: Python" in install({"requirements.txt": "jax"}).said


def test_pytorch_xla_gets_its_own_libtpu(install, wheels):
    wheels.publish("torch-xla", "2.8", "jax", 'libtpu==8; extra == "tpu"')
    assert install({"requirements.txt": "torch_xla==2.8"}).versions("libtpu") == ["8"]


@pytest.mark.parametrize(
    ("wish", "version"),
    [("libtpu>=7", "8"), ("libtpu>=9", "9"), ("libtpu==9", "9"), ("serve", "9")],
)
def test_jax_gets_its_own_libtpu_unless_that_is_ruled_out(install, wheels, wish, version):
    wheels.publish("serve", "1", "libtpu==9")
    assert install({"requirements.txt": f"jax==0.8\n{wish}"}).versions("libtpu") == [version]


def test_the_index_of_a_requirements_file_does_not_hide_the_usual_one(install, new_host):
    host = before_uv(new_host(), 'echo "$@" >> "$HOME/calls"')
    files = {
        "pyproject.toml": PYPROJECT + 'dependencies = ["attrs"]\n',
        "requirements.txt": "--index-url http://127.0.0.1:9/cpu\njax\n",
    }
    assert install(files, host).versions("attrs", "libtpu") == ["1", "9"]
    calls = (host.home / "calls").read_text().splitlines()
    assert [("requirements.txt" in call) for call in calls if "pyproject.toml" in call] == [False]
    assert json.loads(host.pins())["indexes"] == ["--extra-index-url http://127.0.0.1:9/cpu"]


def test_a_version_that_comes_from_git_is_given_also_to_a_recovery(install, new_host):
    files = {
        "backend.py": f"SCM, NEEDS = True, ['jax']\n{BACKEND}",
        "pyproject.toml": '[project]\nname = "my-model"\ndynamic = ["version"]\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        "[tool.setuptools_scm]\n",
    }
    (folder := (host := new_host()).home / "workdir").mkdir()
    git = "git -c user.name=a -c user.email=a@example.com"
    tagged = f"git init -q && {git} commit -q --allow-empty -m a && git tag v1.2"
    subprocess.run(tagged, shell=True, cwd=folder, check=True)
    assert install(files, host).versions("my_model") == ["1.2"]

    (next_folder := (successor := new_host()).home / "workdir").mkdir()
    for name, text in files.items():
        (next_folder / name).write_text(text)
    successor.prepare(RunSpec("x", sync=str(next_folder)), held_to(host, host.spec))
    assert successor.versions("my_model") == ["1.2"]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": POETRY + 'python = ">=3.10,<3.11"\nattrs = "^1.0"\n'},
        {"requirements.txt": "attrs", ".python-version": "cpython@3.10\n"},
        {"requirements.txt": "attrs\nold==1"},
    ],
    ids=["poetry", "python-version", "no wheel"],
)
@pytest.mark.skipif("PYTHON310" not in os.environ, reason="PYTHON310 does not name a Python 3.10")
def test_a_project_gets_the_python_that_it_needs(install, new_host, wheels, files):
    wheels.publish("old", "1", tag="cp310-none-any")
    ((host := new_host()).home / ".local/bin/python3.10").symlink_to(os.environ["PYTHON310"])
    assert install(files, host).run("python -V").startswith("Python 3.10.")


def test_with_a_python_named_a_missing_wheel_says_which_would_do(install, wheels):
    wheels.publish("old", "1", tag="cp39-none-any")
    host = install({"requirements.txt": "old==1", ".python-version": PYTHON}, expect=1)
    assert "give --python 3.9" in host.said


def test_a_setup_may_use_pip_where_the_hosts_python_has_none(new_host, wheels, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    wheels.publish("attrs", "1")
    wheels.publish("pip", "1", files={"pip.py": "print('pip of', __import__('sys').prefix)"})
    (python := (host := new_host()).home / ".local/bin/python3").unlink()
    python.write_text(f'#!/bin/sh\nexec {tmp_path}/bare/bin/python3 "$@"\n')
    python.chmod(0o755)
    said = host.prepare(RunSpec("x", setup="python3 -m pip install attrs"))
    assert f"pip of {host.home}/.tpudeck/env" in said


@pytest.mark.parametrize(
    ("wish", "requirement"),
    [
        ('"^1.2.3"', "a>=1.2.3,<2"),
        ('"^0.4.20"', "a>=0.4.20,<0.5"),
        ('"~1.2"', "a>=1.2,<1.3"),
        ('"1.2.*"', "a==1.2.*"),
        ('">= 1, < 2"', "a>=1,<2"),
        (
            '{version = "=1", extras = ["tpu"], python = "<3.11"}',
            "a[tpu]==1 ; python_version < '3.11'",
        ),
        (
            '{git = "https://example.com/a.git", rev = "f00"}',
            "a @ git+https://example.com/a.git@f00",
        ),
        ('{path = "third/a", develop = true}', "-e ./third/a"),
    ],
)
def test_poetrys_constraints(tmp_path: Path, wish, requirement):
    (tmp_path / "pyproject.toml").write_text(f"{POETRY}a = {wish}\n")
    assert pyproject.facts(tmp_path)["tpu"]["lists"] == [requirement]


def test_a_pyproject_that_is_not_toml_is_refused_before_any_host_is_asked(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT + 'dependencies = ["jax"\n')
    with pytest.raises(InvalidInput, match="not valid TOML"):
        environment.plan(RunSpec("x", sync=str(tmp_path)))

"""What runs on a host needs Python 3.10 and no package. python310.sh runs the agent's tests so."""

import ast
import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import tpudeck
from tests.faults.conftest import box as box
from tests.hardening.test_shell import AND_OR, check
from tests.support.waiting import eventually
from tpudeck.hosts.bundle import bundle
from tpudeck.hosts.ssh import SshPool
from tpudeck.model.progress import quiet
from tpudeck.recovery.keeper_process import KeeperProcess

PYTHON310 = os.environ.get("PYTHON310") or shutil.which("python3.10")
LIBRARY = Path(tpudeck.__file__).parent
LOAD_ALL = """
import importlib, sys
assert sys.version_info[:2] == (3, 10)
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    importlib.import_module(name)
"""


@pytest.fixture
def python310():
    asked = [PYTHON310, "-I", "-c", "import sys; print(sys.executable)"]
    if not PYTHON310 or (done := subprocess.run(asked, capture_output=True, text=True)).returncode:
        pytest.skip("there is no python3.10; name one in PYTHON310")
    return done.stdout.strip()


def zipapp():
    with tarfile.open(fileobj=io.BytesIO(bundle().data)) as tar:
        return tar.extractfile("agent.pyz").read()


def module_name(path):
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def agent_sources():
    with zipfile.ZipFile(io.BytesIO(zipapp())) as archive:
        return {module_name(name): archive.read(name) for name in archive.namelist()}


def imports(source):
    """Those inside functions too. One that is tried, with a way out, is not needed."""
    tree = ast.parse(source, feature_version=(3, 10))
    tries = [node for node in ast.walk(tree) if isinstance(node, ast.Try)]
    optional = {
        inner
        for node in tries
        if any("ImportError" in ast.unparse(handler).split(":")[0] for handler in node.handlers)
        for inner in ast.walk(node)
    }
    for node in set(ast.walk(tree)) - optional:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_all_that_is_sent_to_a_host_imports_only_the_standard_library_and_itself():
    assert "tpudeck_agent.environment.pins" in agent_sources()
    for sent in [agent_sources(), {"vm": (LIBRARY / "keeper/vm.py").read_text()}]:
        for name, source in sent.items():
            outside = {module.partition(".")[0] for module in set(imports(source)) - set(sent)}
            assert outside <= sys.stdlib_module_names - {"tomllib"}, name


def test_all_of_it_loads_on_a_bare_python_3_10(tmp_path, python310):
    (archive := tmp_path / "agent.pyz").write_bytes(zipapp())
    names = [name for name in agent_sources() if name != "__main__"]
    subprocess.run([python310, "-ISB", "-c", LOAD_ALL, archive, *names], check=True)


async def test_a_run_syncs_crashes_resumes_and_reports_with_its_agents_on_3_10(
    python310, box, webhook, tmp_path, monkeypatch
):
    said, run = set(), SshPool.run

    async def overheard(pool, slice, worker, command, *more):
        said.add(command)
        return await run(pool, slice, worker, command, *more)

    monkeypatch.setattr(SshPool, "run", overheard)
    monkeypatch.setattr(KeeperProcess, "start", mock.AsyncMock())
    pool, slice = await box.fleet.hosts.enter("box", quiet)
    for worker in (0, 1):  # a host gets its disk at the first login
        await pool.run(slice, worker, "true")
    for prefix in box.lab.emulator.directory.glob("hosts/*/usr"):
        (prefix / "pyvenv.cfg").unlink()
        for name in ("python", "python3"):
            (prefix / "bin" / name).unlink()
            (prefix / "bin" / name).symlink_to(python310)
    (code := tmp_path / "code").mkdir()
    (code / "synced").touch()
    await box.train(sync=str(code), setup="test -e synced", retries=1, notify=(webhook.url,))
    for verb in ("serve", "run"):
        assert Path(box.process(1, verb).exe()) == Path(python310).resolve()
    box.do(1, "raise ValueError('a bad batch')")
    view = await box.resumes_as(2)
    assert view.run.why.worker == 1 and "a bad batch" in view.run.why.summary
    await eventually(lambda: webhook.received, "the notice")
    assert (await box.fleet.kill("box")).state == "stopped"
    if shutil.which("shellcheck"):
        assert any("agent.pyz install" in script for script in said)
        check(tmp_path, {str(n): script for n, script in enumerate(said)}, "--shell=bash", AND_OR)

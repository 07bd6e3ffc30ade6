"""What is kept of a run's code: its commit, and its files."""

import io
import json
import os
import tarfile
from contextlib import chdir

import pytest

from tests.library.test_ignoring import commit, git, write
from tpudeck import InvalidInput, TpudeckError
from tpudeck.code import packing
from tpudeck.code.git import revision
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol import code_layers
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.runner import unpacking


def test_a_folders_commit_and_whether_it_has_changes_of_its_own(tmp_path):
    assert revision(tmp_path) is None
    git(tmp_path, "init", "-q")
    assert revision(tmp_path) is None
    write(tmp_path, "scratch/deep/try.py", "src/out.log", ignore="scratch\n*.log")
    commit(tmp_path, ".gitignore", "src/train.py", "docs/a.md")
    head = git(tmp_path, "rev-parse", "HEAD").strip()
    assert revision(tmp_path) == (head, False)
    assert revision(tmp_path / "scratch") is revision(tmp_path / "scratch/deep") is None

    (tmp_path / "docs/a.md").write_text("edited")
    assert revision(tmp_path) == (head, True)
    assert revision(tmp_path / "src") == (head, False)
    git(tmp_path, "config", "status.showUntrackedFiles", "no")
    write(tmp_path, "src/new.py")  # it is synced, and the commit lacks it
    assert revision(tmp_path / "src") == (head, True)


def contents(folder):
    def of(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(folder)): of(path) for path in folder.rglob("*")}


def test_stored_code_is_unpacked_as_a_host_gets_it(tmp_path):
    store, code = RunStore(tmp_path / ".tpudeck"), tmp_path / "code"
    write(code, "train.py", "gone.py", "grows", "run.sh", "lib/a.py", "é \n")
    (code / "empty").mkdir()
    (code / "data").symlink_to("/mnt/data")
    first, original = packing.pack(code, store).digest, contents(code)
    for name in ("gone.py", "grows"):
        (code / name).unlink()
    write(code, "grows/b.py")
    (code / "train.py").write_text("edited")
    (code / "run.sh").chmod(0o755)
    second = packing.pack(code, store).digest

    packing.unpack(store, first, tmp_path / "first")
    packing.unpack(store, second, tmp_path / "second")
    (tmp_path / "host").mkdir()
    with chdir(tmp_path / "host"):
        unpacking.unpack(Layout(str(tmp_path / ".tpudeck")), second)
    assert contents(tmp_path / "first") == original
    assert contents(tmp_path / "second") == contents(tmp_path / "host") == contents(code)
    with pytest.raises(InvalidInput, match="not empty"):
        packing.unpack(store, first, tmp_path / "second")


def store_archive(store, *members):
    store.code("theirs").parent.mkdir(parents=True)
    with tarfile.open(store.code("theirs"), "w:gz") as archive:
        for name, kind, content in members:
            info = tarfile.TarInfo(name)
            info.type, info.mode = kind, 0o4755
            if kind == tarfile.REGTYPE:
                info.size = len(content)
            else:
                info.linkname = content
            archive.addfile(info, io.BytesIO(content.encode()))
    return "theirs"


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/kept", tarfile.REGTYPE, "x")],
        [("{outside}/kept", tarfile.REGTYPE, "x")],
        [("link", tarfile.SYMTYPE, "../outside"), ("link/kept", tarfile.REGTYPE, "x")],
        [("link", tarfile.SYMTYPE, "../outside"), ("link/more", tarfile.SYMTYPE, "x")],
        [("link", tarfile.LNKTYPE, "../outside/kept")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("src/.Git/config", tarfile.REGTYPE, "x")],
        [("large", tarfile.REGTYPE, "x" * 101)],
        [(code_layers.HEADER, tarfile.REGTYPE, "[]")],
        [(code_layers.HEADER, tarfile.REGTYPE, json.dumps({"below": ["gone"], "removed": []}))],
    ],
)
def test_an_archive_that_no_sync_wrote_is_refused(tmp_path, monkeypatch, members):
    monkeypatch.setattr(packing, "MAX_BYTES", 100)
    write(outside := tmp_path / "outside", "kept")
    before, store = contents(outside), RunStore(tmp_path / "store")
    digest = store_archive(store, *((n.format(outside=outside), *rest) for n, *rest in members))
    with pytest.raises(TpudeckError, match="cannot be unpacked"):
        packing.unpack(store, digest, tmp_path / "code")
    assert contents(outside) == before


def test_a_program_in_stored_code_does_not_run_as_its_owner(tmp_path):
    store = RunStore(tmp_path / "store")
    packing.unpack(store, store_archive(store, ("run", tarfile.REGTYPE, "x")), tmp_path / "code")
    assert (tmp_path / "code/run").stat().st_mode & 0o7777 == 0o755

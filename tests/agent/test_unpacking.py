"""A folder is packed here, edited, packed again, and laid out on a host."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpudeck import InvalidInput
from tpudeck.code import packing
from tpudeck.config import env_files
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol.layout import Layout
from tpudeck_agent.protocol.wire import Assignment
from tpudeck_agent.runner import scripts
from tpudeck_agent.runner.masking import Masker
from tpudeck_agent.runner.unpacking import unpack
from tpudeck_agent.system import chips


def listing(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.fixture
def sync(tmp_path, monkeypatch):
    """Returns the size of what had to be sent, and the files that the host left alone."""
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "there")
    store = RunStore(tmp_path / "store")

    def perform():
        digest = packing.pack(tmp_path / "here", store).digest
        return store.code(digest).stat().st_size, unpack(Layout(str(tmp_path / "store")), digest)

    return perform


@pytest.mark.parametrize("layers", [packing.MAX_LAYERS, 1])
def test_edits_modes_odd_names_and_deletions_arrive(sync, tmp_path, monkeypatch, layers):
    monkeypatch.setattr(packing, "MAX_LAYERS", layers)
    here, there = tmp_path / "here", tmp_path / "there"
    (here / "old").mkdir()
    for name in ("old/a.py", "-rf", "new\nline", os.fsdecode(b"caf\xe9"), "train.py", "swap"):
        (here / name).write_text("one")
    (here / "big").write_bytes(os.urandom(200_000))
    (here / "link").symlink_to("train.py")
    sync()
    assert listing(there) == listing(here)

    (here / "train.py").write_text("two")
    (here / "-rf").chmod(0o755)
    shutil.rmtree(here / "old")
    (here / "old").write_text("a file now")
    (here / "swap").unlink()
    (here / "swap").mkdir()
    (there / "new\nline").unlink()
    sent, _ = sync()
    assert listing(there) == listing(here)
    assert sent < 1000 or layers == 1


def test_what_the_trainer_wrote_is_never_deleted_or_undone(sync, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    (here / "out").mkdir()
    for name in ("out/README", "scores", "state"):
        (here / name).write_text("mine")
    sync()
    for name in ("out/checkpoint", "scores", "state"):
        (there / name).write_text("the trainer's")
    shutil.rmtree(here / "out")
    (here / "scores").unlink()
    assert sync()[1] == ["state"]
    left = {name: data for name, (_, data) in listing(there).items() if data}
    assert left == dict.fromkeys(["out/checkpoint", "scores", "state"], b"the trainer's")


def test_a_collected_copy_never_costs_the_hosts_own_file(sync, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    for name, collected in ("model", "old"), ("same", "new"):
        (there / name).write_text("new")
        (here / name).write_text(collected)
    assert sync()[1] == ["model.before-sync-1"]
    assert (there / "model").read_text() == "old"

    (there / "model").write_text("newest")
    (here / "model").write_text("newer")
    assert sync()[1] == ["model.before-sync-2"]

    for name in ("model", "same"):
        (here / name).unlink()
    sync()
    left = {name: data for name, (_, data) in listing(there).items()}
    assert left == {"same": b"new", "model.before-sync-1": b"new", "model.before-sync-2": b"newest"}


def test_compilations_are_kept_on_accelerators_and_never_on_cpu(monkeypatch):
    def cache(command):
        run = Assignment("run1", "box", "inc1", 0, ("127.0.0.1",), "key", command)
        return list(scripts.compilation_cache(run, Layout("root")).values())

    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setenv("TPUDECK_DEVICES", __file__)
    assert (chips.are_real(), cache("train")) == (False, [])
    monkeypatch.setenv("TPUDECK_DEVICES", os.devnull)
    assert (cache("train"), cache("JAX_PLATFORMS=cpu train")) == (["root/jax-cache"], [])


@given(st.lists(st.integers(1, 9)))
def test_a_secret_is_masked_wherever_the_output_is_cut(sizes):
    masker, shown = Masker(["abab", "ababcd", "line one\nline two"]), b""
    text = b"xababcd aab abab\nline two aba"
    for size in [*sizes, len(text)]:
        shown += masker.feed(text[:size]) if text else b""
        text = text[size:]
    assert shown + masker.feed(b"") == b"x*** aab ***\n*** aba"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    lines = [
        "A=1",
        " export  B = x y  # why",
        "",
        "# no",
        'C="a # \\"b\\"\\n" ',
        "D='$E",
        "'",
        "E=",
    ]
    (path := tmp_path / "vars").write_bytes("\r\n".join([*lines, "F=a#b=c"]).encode(encoding))
    read = {"A": "1", "B": "x y", "C": 'a # "b"\n', "D": "$E\n", "E": "", "F": "a#b=c"}
    assert env_files.read(path) == read
    path.write_text('A=1\n\nKEY= "hunter2\n')
    with pytest.raises(InvalidInput, match="Line 3 of") as refused:
        env_files.read(path)
    assert "hunter2" not in str(refused.value)

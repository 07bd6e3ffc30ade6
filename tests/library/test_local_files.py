"""Settings, the run store and synced folders."""

import sqlite3
import tarfile

import pytest
from msgspec.structs import replace

from tests.library.values import RECORD, REF
from tpudeck import InvalidInput, NotFound, Settings, TpudeckError
from tpudeck.code import packing
from tpudeck.store.database import Database
from tpudeck.store.runs import RunStore
from tpudeck_agent.protocol import code_layers


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    return tmp_path


def test_our_settings_come_before_gclouds(home):
    work = "[core]\nproject = theirs\n[compute]\nzone = us-east5-b\n"
    write(home / "gcloud", {"active_config": "work\n", "configurations/config_work": work})
    assert (Settings.load().project, Settings.load().zone) == ("theirs", "us-east5-b")
    (home / "settings.toml").write_bytes(b'\xef\xbb\xbfproject = " ours "\r\n')
    assert (Settings.load().project, Settings.load("typed").project) == ("ours", "typed")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('projet = "x"', "Did you mean project?"),
        ("project = x", "line 1"),
        ('ssh_port = "ssh"', "a whole number"),
        ("format = 2", "newer tpudeck"),
    ],
)
def test_a_wrong_setting_names_its_file_and_the_fix(home, text, advice):
    (home / "settings.toml").write_text(text)
    with pytest.raises(InvalidInput, match=r"settings\.toml") as refused:
        Settings.load()
    assert advice in str(refused.value)


async def test_a_damaged_run_record_costs_only_itself(tmp_path):
    store = RunStore(tmp_path)
    await store.add(RECORD)
    await store.add(newer := replace(RECORD, id="run2", created=1))
    (tmp_path / "runs" / "torn.json").write_text('{"format": 1, "ru')
    assert await store.latest() == {REF: newer}
    assert "torn.json" in store.problems[0]


async def test_a_removed_run_record_is_called_gone_rather_than_damaged(tmp_path):
    store = RunStore(tmp_path)
    await store.add(RECORD)
    (tmp_path / "runs" / f"{RECORD.id}.json").unlink()
    with pytest.raises(NotFound, match=r"\.json is gone"):
        await store.get(RECORD.id)
    assert await store.all() == []


async def test_a_database_from_a_newer_tpudeck_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "state.db").execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(TpudeckError, match="newer tpudeck"):
        await Database(tmp_path / "state.db").query("SELECT 1")


def test_sync_leaves_out_what_git_ignores_and_secrets(tmp_path):
    kept = {".gitignore": "data/\r\n*.log\n", "sub/.gitignore": "!keep.log", "sub/keep.log": ""}
    left = dict.fromkeys(["data/x", "a.log", ".env", ".git/HEAD", "env/pyvenv.cfg"], "")
    write(tmp_path / "code", kept | left)
    store = RunStore(tmp_path / "store")
    digest = packing.pack(tmp_path / "code", store).digest
    with tarfile.open(store.code(digest)) as tar:
        assert set(tar.getnames()) == {"sub", *kept}
    assert packing.pack(tmp_path / "code", store).digest == digest


def test_a_file_that_is_left_out_is_neither_packed_nor_kept_from_an_earlier_layer(tmp_path):
    write(tmp_path / "code", {"train.py": "", "conf/tokens": "KEY=hunter2"})
    store = RunStore(tmp_path / "store")
    assert "conf/tokens" in packing.pack(tmp_path / "code", store).contents
    packed = packing.pack(tmp_path / "code", store, leave_out=["conf/tokens"])
    assert set(packed.contents) == {"conf", "train.py"}
    with tarfile.open(store.code(packed.digest)) as tar:
        assert code_layers.header(tar)["removed"] == ["conf/tokens"]


def test_a_folder_over_the_limit_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(packing.MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match=r"256 MiB .* weights\.bin"):
        packing.pack(tmp_path, RunStore(tmp_path / "store"))

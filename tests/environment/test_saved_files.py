"""A file means the same however it was saved."""

import pytest

from tpudeck import Settings, notebooks
from tpudeck.config import env_files, run_files
from tpudeck.logs.folder import diagnose_folder


@pytest.fixture(params=["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def save(request, tmp_path):
    def save(name, text):
        mark = "\ufeff" if "16" in request.param else ""
        (tmp_path / name).write_text(mark + text, request.param, newline="\r\n")
        return tmp_path / name

    return save


def test_settings_run_files_and_a_token(save, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    save("settings.toml", '# Zoë\nssh_user = "zoe"\n')
    assert Settings.load().ssh_user == "zoe"
    assert run_files.load(save("run.toml", 'command = """\né\nb"""\n')).command == "é\nb"
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_TOKEN_PATH", str(save("token", "hf_a\n")))
    assert notebooks.local_hf_token() == "hf_a"


def test_an_env_files_backslashes_mean_what_they_do_to_a_shell(save):
    file = save("env", "\n".join([r"A='x\\y\'", r'B="\$5 C:\temp"']))
    assert env_files.read(file) == {"A": "x\\\\y\\", "B": r"$5 C:\temp"}


def test_a_log_that_was_truncated_under_its_writer_is_still_read(tmp_path):
    error = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: a batch\n'
    (tmp_path / "worker-0.log").write_text("\0" * 64 + f"\n{error}")
    (tmp_path / "worker-0.exit").write_text("1")
    assert "a batch" in diagnose_folder(tmp_path).summary

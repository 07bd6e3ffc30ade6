"""What people type and paste."""

import pytest

from tpudeck import InvalidInput, runfiles
from tpudeck.settings import Settings, parse_toml
from tpudeck_tui.cli.runs import run


@pytest.mark.parametrize(
    ("typed", "meant", "note"),
    [
        ("A=1,B=2", {"A": "1", "B": "2"}, "sets A, B."),
        ("MESH=1,2, LR_0=3", {"MESH": "1,2", "LR_0": "3"}, "sets MESH, LR_0."),
        ("MESH=1,2,4", {"MESH": "1,2,4"}, ""),
        ("VMODULE=a=1,B=2", {"VMODULE": "a=1,B=2"}, ""),
        ("FLAGS=--a=1,--b=2", {"FLAGS": "--a=1,--b=2"}, ""),
        ("A=1,b=2", {"A": "1,b=2"}, "b= as part of A"),
    ],
)
def test_env_is_split_as_tpuz_splits_it_but_values_keep_their_commas(typed, meant, note, capsys):
    assert run.make_context("run", ["box", "--env", typed]).params["env"] == meant
    said = capsys.readouterr().err
    assert note in said and bool(said) == bool(note)


def test_files_pasted_from_a_web_page_are_read_and_their_texts_are_untouched(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUDECK_HOME", str(tmp_path))
    pasted = '```toml\nformat\xa0=\xa0"1"\n\u2003ssh_port = "2222"\u200b # it\'s\n'
    pasted += 'zone\xa0= "z"\n```\n'
    (tmp_path / "settings.toml").write_text(pasted)
    assert (Settings.load().ssh_port, Settings.load().zone) == (2222, "z")

    texts = 'a\xa0= "\\"\xa0#"\nb\xa0= """\n```\n\xa0""""\n'
    texts += "c\xa0= '\xa0\\'\nd\xa0= ''''\xa0'''"
    assert parse_toml(texts) == {"a": '"\xa0#', "b": '```\n\xa0"', "c": "\xa0\\", "d": "'\xa0"}

    (file := tmp_path / "run.toml").write_text('command\xa0= "5"\nretries = "2"\nbudget = "12.5"')
    spec = runfiles.load(file)
    assert (spec.command, spec.retries, spec.budget) == ("5", 2, 12.5)
    file.write_text('format = "2"')
    with pytest.raises(InvalidInput, match="newer tpudeck"):
        runfiles.load(file)

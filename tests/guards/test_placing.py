"""Collected files replace nobody else's."""

import os

import pytest

from tpudeck.hosts import collected_files


def collect(folder, run, files):
    staged = folder.parent / f"staged-{run}"
    for name, text in files.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).write_text(text)
    return collected_files.place(staged, folder, folder / run)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(params=["links", "no links"])
def folder(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs"


def test_files_land_in_the_folder_and_on_a_clash_all_go_aside(folder):
    assert collect(folder, "a", {"out/r": "a"}) == folder
    assert collect(folder, "retry", {"out/r": "a", "out/s": "a"}) == folder
    assert collect(folder, "b", {"new": "b", "out/r": "b"}) == folder / "b"
    assert collect(folder, "c", {"out": "c"}) == folder / "c"
    assert contents(folder) == {
        "out/r": "a",
        "out/s": "a",
        "b/new": "b",
        "b/out/r": "b",
        "c/out": "c",
    }


def test_a_name_that_another_run_takes_at_the_last_moment_is_left_to_it(folder, monkeypatch):
    add = collected_files._add

    def overtaken(source, target):
        target.write_text("theirs")
        add(source, target)

    monkeypatch.setattr(collected_files, "_add", overtaken)
    assert collect(folder, "b", {"r": "ours"}) == folder / "b"
    assert contents(folder) == {"r": "theirs", "b/r": "ours"}

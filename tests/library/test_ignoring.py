"""What is synced is what git lists."""

import os
import shutil
import subprocess

import pytest

from tpudeck import InvalidInput
from tpudeck.code.folders import walk

FILES = "a.py a.log #b 1.txt d/keep.py d/drop.py d/e/f.py d/e/a.log src/t.py src/a.log src/d/x.txt"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """The home of someone who has no git settings yet."""
    home = tmp_path_factory.mktemp("user")
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return home


def git(folder, *words):
    settings = ["user.name=Ada", "user.email=ada@example.com", "protocol.file.allow=always"]
    flags = [word for setting in settings for word in ("-c", setting)]
    return subprocess.check_output(["git", *flags, *words], cwd=folder, text=True)


def write(folder, *names, ignore=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    if ignore:
        (folder / ".gitignore").write_text(ignore)


def commit(folder, *names, ignore=None):
    """Track these files whatever the patterns say, in a new repository if need be."""
    write(folder, *names, ignore=ignore)
    git(folder, "init", "-q")
    git(folder, "--literal-pathspecs", "add", "-f", "--", *names)
    git(folder, "commit", "-qm", "Add files")


def synced(folder):
    names = [name for name, _ in walk(folder)]
    assert len(names) == len(set(names))
    assert all(os.path.dirname(name) in ["", *names[:at]] for at, name in enumerate(names))
    return {name for name in names if (folder / name).is_symlink() or (folder / name).is_file()}


@pytest.fixture
def repository(tmp_path):
    write(tmp_path, *FILES.split())
    git(tmp_path, "init", "-q")
    return tmp_path


@pytest.mark.parametrize(
    "patterns",
    [
        "*\n!*/\n!*.py",
        "d/**\n!d/keep.py",
        "d/\n!d/keep.py",
        "*.log\n!d",
        "/*\n!/src\nsrc/d",
        "**/e/*.py\n/a.*\nsrc/**/x.txt",
        "#b\na.log  \r\n[[:digit:]].t?t\n[!a-e].py",
        "\\#b\n[\na.py\\\nd/*/\nk**.py",
    ],
)
def test_patterns_mean_what_they_do_to_git_in_a_repository_and_outside_one(repository, patterns):
    (repository / ".gitignore").write_text(patterns)
    for folder in repository / "src", repository:
        listed = set(git(folder, "ls-files", "-o", "--exclude-standard").split())
        assert synced(folder) == listed
    shutil.rmtree(repository / ".git")
    assert synced(repository) == listed


def test_tracked_files_are_sent_though_a_pattern_matches_them(tmp_path):
    commit(tmp_path, "requirements.txt", "pkg/data/loader.py", ignore="*.txt\ndata/")
    write(tmp_path, "notes.txt", "pkg/data/train.bin", "pkg/new.py")
    assert synced(tmp_path) == {
        ".gitignore",
        "requirements.txt",
        "pkg/data/loader.py",
        "pkg/new.py",
    }
    assert synced(tmp_path / "pkg") == {"data/loader.py", "new.py"}
    assert synced(tmp_path / "pkg/data") == {"loader.py"}


def test_submodules_and_nested_repositories_follow_their_own_patterns(tmp_path):
    commit(library := tmp_path / "library", "vocab.json", "kept.log")
    commit(project := tmp_path / "project", "train.py", ignore="*.json\nscratch")
    for name in ("third/library", "absent"):
        git(project, "submodule", "add", "-q", library, name)
    git(project, "submodule", "deinit", "-q", "-f", "absent")
    write(project / "third/library", "new.json", "out.log", ignore="*.log")
    commit(project / "third/library/clone", "deep.log")
    commit(project / "scratch", "ignored.py")
    inside = {"vocab.json", "kept.log", "new.json", ".gitignore", "clone/deep.log"}
    assert synced(project / "third/library") == inside
    expected = {"train.py", ".gitignore", ".gitmodules", *(f"third/library/{n}" for n in inside)}
    assert synced(project) == expected


def test_a_repository_in_a_plain_folder_is_listed_by_git(tmp_path):
    commit(tmp_path / "library", "vocab.json", ignore="*.json")
    write(tmp_path, "train.py", "library/big.json")
    assert synced(tmp_path) == {"train.py", "library/.gitignore", "library/vocab.json"}


@pytest.mark.parametrize("where", ["core.excludesFile", "the usual file", "info/exclude"])
def test_a_users_own_patterns_hold_in_a_linked_worktree_and_an_ignored_folder(
    tmp_path, home, where
):
    commit(main := tmp_path / "main", "train.py")
    git(main, "worktree", "add", "-q", linked := tmp_path / "linked")
    write(linked, ".envrc", "scratch/.envrc", "scratch/try.py", ignore="scratch")
    file = main / ".git/info/exclude" if where == "info/exclude" else home / ".config/git/ignore"
    if where == "core.excludesFile":
        git(main, "config", "--global", where, "~/ignored")
        file = home / "ignored"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(".envrc")
    assert synced(linked) == {"train.py", ".gitignore"}
    assert synced(linked / "scratch") == {"try.py"}


def test_tracked_files_are_sent_as_they_are_on_disk(tmp_path):
    commit(tmp_path, "gone.py", "gone/too.py", "grew", "shrank/a.py", "moved/a.py", "piped")
    for name in ("gone.py", "grew", "piped"):
        (tmp_path / name).unlink()
    for name in ("gone", "shrank", "moved"):
        shutil.rmtree(tmp_path / name)
    write(tmp_path, "grew/a.py", "shrank")
    (tmp_path / "moved").symlink_to("grew")
    os.mkfifo(tmp_path / "piped")
    assert synced(tmp_path) == {"grew/a.py", "shrank", "moved"}


def test_odd_names_are_sent_whether_tracked_or_not(tmp_path):
    odd = ["-rf", "two words ", "line\nbreak\n", 'é"*\\', ":(top)x", os.fsdecode(b"caf\xe9")]
    commit(tmp_path, *odd)
    write(tmp_path, *(untracked := [f"{name}.d/{name}" for name in odd]))
    assert synced(tmp_path) == {*odd, *untracked}
    for name in odd:
        assert synced(tmp_path / f"{name}.d") == {name}


def test_env_files_caches_and_virtual_environments_stay_out_even_if_tracked(tmp_path):
    commit(tmp_path, "docker/.env", ".env.example", "__pycache__/a.pyc")
    write(tmp_path, ".env", "venv/pyvenv.cfg", "venv/lib/a.py")
    assert synced(tmp_path) == {".env.example"}


@pytest.mark.parametrize("in_git", [True, False])
def test_an_ignored_python_version_is_sent(tmp_path, in_git):
    write(tmp_path, ".python-version", "sub/.python-version", ignore=".python-version")
    if in_git:
        git(tmp_path, "init", "-q")
    assert synced(tmp_path) == {".gitignore", ".python-version"}


@pytest.mark.parametrize("placeholders", [[], [".gitkeep"]])
@pytest.mark.parametrize("pattern", ["d/", "d/**", "d/e/*", "*"])
def test_an_ignored_folder_is_synced_when_it_is_named(repository, pattern, placeholders):
    commit(repository, "a.py", *(f"d/e/{n}" for n in placeholders), ignore=f"*.log\n{pattern}")
    assert synced(repository / "d/e") == {"f.py", *placeholders}


def test_a_folder_with_nothing_left_to_send_is_refused_unless_it_is_empty(repository):
    write(repository / "d", ignore="*")
    with pytest.raises(InvalidInput, match="all of it is ignored"):
        synced(repository / "d")
    (repository / "empty").mkdir()
    assert synced(repository / "empty") == set()


def test_a_git_hooks_variables_do_not_lead_to_another_repository(tmp_path, monkeypatch):
    commit(tmp_path / "hooked", "other.txt")
    commit(tmp_path / "project", "requirements.txt", ignore="*.txt")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "hooked/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "hooked/.git/index"))
    assert synced(tmp_path / "project") == {".gitignore", "requirements.txt"}


def test_when_git_cannot_answer_nothing_is_guessed(tmp_path, monkeypatch):
    commit(tmp_path / "project", "train.py")
    write(tmp_path / "plain", "train.py")
    (tmp_path / "project/.git/index").write_text("damaged")
    with pytest.raises(InvalidInput, match=r"git cannot list .*index"):
        synced(tmp_path / "project")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InvalidInput, match="Install git"):
        synced(tmp_path / "project")
    assert synced(tmp_path / "plain") == {"train.py"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_gitignore_that_was_saved_on_windows_holds_outside_a_repository(tmp_path, encoding):
    write(tmp_path, "a.py", "a.log", "é.bin")
    (tmp_path / ".gitignore").write_text("*.log\né.bin\n", encoding, newline="\r\n")
    assert synced(tmp_path) == {".gitignore", "a.py"}

"""Files to and from workers."""

import os
import subprocess
import sys

import pytest

from tests.support.lab import ZONE
from tpudeck import HostError, InvalidInput, NotFound, SliceSpec
from tpudeck_agent.standalone import transfer


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): (p.read_bytes(), p.stat().st_mode & 0o111) for p in files}


async def test_a_folder_goes_there_and_back_with_its_modes_and_odd_names(lab, fleet, tmp_path):
    await fleet.up(SliceSpec("box", "v4-16", (ZONE,)))
    (source := tmp_path / "data").mkdir()
    (source / "deep" / "empty").mkdir(parents=True)
    for name in (
        "-rf",
        "two words",
        "line\nbreak",
        "[é]*$(x)",
        os.fsdecode(b"\xff"),
        "deep/nothing",
    ):
        (source / name).write_bytes(os.fsencode(name) * ("nothing" not in name))
    (source / "big").write_bytes(os.urandom(3_000_000))
    (source / "big").chmod(0o755)
    (source / "deep" / "loop").symlink_to(source)
    await fleet.hosts.execute("box", "echo 'echo welcome' >> ~/.bashrc")

    lab("upload", "box", source, "in/copy")
    (source / "deep" / "loop").unlink()
    lab("download", "box", "in/copy", tmp_path / "back", "-w", "1")
    assert tree(tmp_path / "back") == tree(source)
    assert (tmp_path / "back" / "deep" / "empty").is_dir()
    lab("collect", "box", "in/copy/two*", "~/workdir/in/copy/big", "-o", tmp_path / "out")
    assert sorted(tree(tmp_path / "out")) == ["big", "two words"]

    with pytest.raises(NotFound, match=r"has no model.pkl.*The rest is in"):
        await fleet.files.collect("box", ["model.pkl", "in/copy/-rf"], tmp_path / "some")
    assert list(tree(tmp_path / "some")) == ["-rf"]
    with pytest.raises(InvalidInput, match="not a file or a folder"):
        await fleet.files.upload("box", tmp_path / "absent", ".")
    with pytest.raises(HostError, match=r"Not a directory|File exists"):
        await fleet.files.upload("box", source / "big", "in/copy/big/below")


@pytest.mark.parametrize("name", ["../escaped", "{outside}/escaped", "link/escaped"])
async def test_a_host_cannot_make_collect_write_outside_its_folder(
    fleet, tmp_path, monkeypatch, name
):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    (out := tmp_path / "out").mkdir()
    (out / "link").symlink_to(tmp_path)
    plan = {"count": 1, "total": 1, "missing": []}
    entry = {"name": name.format(outside=tmp_path), "path": "", "size": 1, "mode": 0}
    stream = transfer.MARK + transfer.line(plan) + transfer.line(entry) + b"x"
    (liar := tmp_path / "liar.py").write_text(f"import os; os.write(1, {stream!r})")
    monkeypatch.setattr("tpudeck_agent.standalone.transfer.__file__", str(liar))
    with pytest.raises(HostError, match="outside"):
        await fleet.files.collect("box", ["model.pkl"], out)
    assert not (tmp_path / "escaped").exists()


async def test_a_download_gives_no_special_rights_and_never_merges_two_files(fleet, tmp_path):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    make = "mkdir -p workdir/{a,b}; cd workdir; echo a > a/m; echo b > b/m; chmod 6777 a/m"
    await fleet.hosts.execute("box", make)
    with pytest.raises(InvalidInput, match="would both become"):
        await fleet.files.collect("box", ["*/m"], tmp_path / "out")
    assert (tmp_path / "out/m").read_text() == "a\n"
    assert (tmp_path / "out/m").stat().st_mode & 0o7777 == 0o755


def test_an_upload_that_is_cut_short_leaves_the_hosts_file_as_it_was(tmp_path):
    (model := tmp_path / "model").write_text("whole")
    stream = transfer.line({"name": "model", "size": 9, "mode": 0o644}) + b"half"
    command = [sys.executable, "-I", transfer.__file__, "receive", model]
    done = subprocess.run(command, input=stream, capture_output=True)
    assert done.returncode == 1 and b"cut short" in done.stderr
    assert tree(tmp_path) == {"model": (b"whole", 0)}

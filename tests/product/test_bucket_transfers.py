"""Files to and from buckets."""

import asyncio
import os
import threading
from pathlib import Path

import pytest
import requests

from tests.product.test_transfers import tree
from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import TPU, CloudError, Conflict, Fleet, HostError, InvalidInput, NotFound
from tpudeck.cloud.objects import Objects
from tpudeck.concurrency import cancel
from tpudeck_agent.standalone import transfer

BUCKET = "gs://emulated-bucket"
FILES = {"empty": b"", "two words": b"2", "deep/é?#%20+*": b"odd", "deep/big": os.urandom(700_000)}


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A folder, in a working folder that holds nothing else."""
    for name, content in FILES.items():
        (path := tmp_path / "here/data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here/data"


async def stored(fleet, folder=""):
    buckets, url = fleet.project.buckets, f"{BUCKET}/{folder}".rstrip("/")
    return {name: await buckets.read(f"{url}/{name}") for name in await buckets.list(url)}


async def test_a_folder_and_a_file_go_to_a_bucket_and_back_with_no_slice(lab, fleet, data):
    assert f"to {BUCKET}/copy." in lab("upload", "gone", data, f"{BUCKET}/copy").stderr
    assert await stored(fleet, "copy") == FILES
    await fleet.project.buckets.write(f"{BUCKET}/copy-of-another/file", b"not in the folder")
    assert "4 files" in lab("download", "gone", f"{BUCKET}/copy", data.parent / "back").stderr
    assert tree(data.parent / "back") == tree(data)

    file = data / "two words"
    for url in (BUCKET, f"{BUCKET}/new/", f"{BUCKET}/copy/deep", Path(f"{BUCKET}/renamed")):
        await fleet.files.upload("gone", file, url)
    twos = {name for name, content in (await stored(fleet)).items() if content == b"2"}
    assert twos == {"renamed", *(f"{at}two words" for at in ("", "new/", "copy/", "copy/deep/"))}
    assert await fleet.files.download("gone", f"{BUCKET}/renamed", "one") == [data.parent / "one"]
    await fleet.files.download("gone", f"{BUCKET}/new/", ".")
    await fleet.files.collect("gone", [f"{BUCKET}/renamed", f"{BUCKET}/new"], "out")
    assert Path("one").read_bytes() == Path("new/two words").read_bytes() == b"2"
    assert sorted(tree(Path("out"))) == ["new/two words", "renamed"]


async def test_files_go_between_a_bucket_and_the_workers(lab, fleet, data):
    lab.up()
    tpu = TPU("box", accelerator="v4-16", zone=ZONE)
    tpu.upload(data, f"{BUCKET}/in")
    tpu.upload(f"{BUCKET}/in", "data")
    tpu.download("data", f"{BUCKET}/out", worker=1)
    assert await stored(fleet, "out") == FILES
    lab("collect", "box", "data/deep", "data/two*", "-o", f"{BUCKET}/some")
    assert await stored(fleet, "some") == {name: FILES[name] for name in FILES if name != "empty"}
    assert os.listdir() == ["data"]
    assert not list(lab.emulator.directory.glob("hosts/*/home/*/workdir/gs:"))


async def test_a_copy_that_cannot_be_made_says_why_and_changes_nothing(fleet, data):
    files, buckets = fleet.files, fleet.project.buckets
    (data.parent / "hollow/inside").mkdir(parents=True)
    (data / "line\nbreak").touch()
    for local, url, error, words in [
        (data / "empty", "gs://misspelt/a", NotFound, "no gs://misspelt"),
        (data / "absent", BUCKET, InvalidInput, "not a file or a folder"),
        ("hollow", BUCKET, InvalidInput, "has no files"),
        (data, BUCKET, InvalidInput, "no line break"),
        (data / "empty", "s3://other/a", InvalidInput, "s3://"),
        (data / "empty", "gs://", InvalidInput, "not in a bucket"),
    ]:
        with pytest.raises(error, match=words):
            await files.upload("box", local, url)
    async with Fleet(read_only=True) as looking:
        with pytest.raises(Conflict, match="read-only"):
            await looking.files.upload("box", data / "empty", BUCKET)
    assert await stored(fleet) == {}

    await buckets.write(f"{BUCKET}/odd/../../escaped", b"x")
    with pytest.raises(HostError, match="outside"):
        await files.download("box", f"{BUCKET}/odd", "hollow")
    with pytest.raises(NotFound, match="no object or folder"):
        await files.download("box", f"{BUCKET}/od", "hollow")
    assert sorted(os.listdir()) == ["data", "hollow"] and os.listdir("hollow") == ["inside"]


async def test_a_repeated_request_sends_the_whole_file_again(lab, fleet, data, monkeypatch):
    contents, sent = transfer.contents, []

    def contents_and_then_an_outage(entry):
        sent.append(entry["name"])
        lab.emulator.fault("api-errors", 60 if len(sent) == 1 else 0)
        yield from contents(entry)

    monkeypatch.setattr(transfer, "contents", contents_and_then_an_outage)
    await fleet.files.upload("box", data / "deep/big", BUCKET)
    assert len(sent) > 1
    assert await stored(fleet) == {"big": FILES["deep/big"]}


async def test_a_damaged_download_leaves_the_file_that_was_there(fleet, data, monkeypatch):
    await fleet.project.buckets.write(f"{BUCKET}/two words", b"right")
    iter_content = requests.Response.iter_content

    def garbled(reply, size):
        return (piece.replace(b"right", b"wrong") for piece in iter_content(reply, size))

    monkeypatch.setattr(requests.Response, "iter_content", garbled)
    before = tree(data)
    with pytest.raises(CloudError, match="damaged on the way"):
        await fleet.files.download("box", f"{BUCKET}/two words", data)
    assert tree(data) == before


async def test_a_download_that_is_interrupted_leaves_no_part_behind(fleet, data, monkeypatch):
    await fleet.project.buckets.write(f"{BUCKET}/model", b"weights")
    released, before = threading.Event(), tree(data)
    monkeypatch.setattr(Objects, "get", lambda *_: released.wait(60))
    copying = asyncio.create_task(fleet.files.download("box", f"{BUCKET}/model", data))
    await eventually(lambda: tree(data) != before, "the copy to begin")
    await cancel(copying)
    assert tree(data) == before
    released.set()

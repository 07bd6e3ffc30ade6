"""A package's URL can hold a credential, and the installer writes that URL down."""

import functools
import http.server
import threading

import pytest
from uv import find_uv_bin

from tests.support.lab import ZONE
from tests.support.waiting import eventually
from tpudeck import InvalidInput, RunSpec, SliceSpec, environment
from tpudeck.cloud.storage import BucketBlobs
from tpudeck.model.buckets import parse_bucket

BUCKET = "gs://emulated-bucket"
TOKEN = "0a1b" * 10


@pytest.fixture
def url(wheels):
    wheels.publish("tokens", "1")
    serve = functools.partial(http.server.SimpleHTTPRequestHandler, directory=wheels.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/tokens-1-py3-none-any.whl"
        server.shutdown()


async def test_it_is_not_recorded_and_a_recovery_still_installs_the_package(url, lab, fleet):
    await fleet.up(SliceSpec("box", "v4-8", (ZONE,)))
    command = "python -c 'import tokens' && touch \"$BUCKET_MOUNT/$TPUDECK_ATTEMPT\" && sleep 600"
    setup = f'UV_OFFLINE=0 "$UV" pip install "{url}?grant=$INDEX_TOKEN"'
    env = {"UV": find_uv_bin(), "INDEX_TOKEN": TOKEN}
    await fleet.run("box", RunSpec(command, setup=setup, env=env, pip="tokens", bucket=BUCKET))
    await eventually((lab.bucket / "1").exists, "the first attempt", 90)

    blobs = BucketBlobs(parse_bucket(BUCKET))
    stored = b"".join(blobs.read(name)[0] for name in blobs.listing(""))
    assert f"tokens @ {url}".encode() in stored
    assert TOKEN.encode() not in stored

    lab.emulator.preempt("box", notice=False)
    await eventually((lab.bucket / "2").exists, "the second attempt", 90)


async def test_setup_refuses_an_index_with_a_password_before_it_asks_the_cloud():
    with pytest.raises(InvalidInput, match="--env") as refusal:
        await environment.setup(None, "box", f"tokens -i https://me:{TOKEN}@index.example")
    assert TOKEN not in str(refusal.value)

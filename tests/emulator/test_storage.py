"""Google's own clients keep objects in a bucket, and race each other for them."""

import socket
from urllib.parse import urlsplit

import pytest
import requests
from google.api_core import exceptions
from google.cloud import storage
from google.oauth2.credentials import Credentials

from tests.support.waiting import until


@pytest.fixture
def client(user):
    project, options = user.env["CLOUDSDK_CORE_PROJECT"], {"api_endpoint": user.endpoint}
    return storage.Client(project, Credentials(user.token), client_options=options)


@pytest.fixture
def bucket(user, client):
    return client.bucket(user.env["TPUDECK_EMULATOR_BUCKET"])


def upload(user, name, data):
    return requests.post(
        f"{user.endpoint}/upload/storage/v1/b/emulated-bucket/o",
        params={"uploadType": "media", "name": name},
        headers={"Authorization": f"Bearer {user.token}"},
        data=data,
        timeout=60,
    )


def test_one_bucket_is_there_and_another_can_be_made(client, bucket):
    assert client.get_bucket(bucket.name).location == "US-CENTRAL2"
    assert client.create_bucket("lab-runs", location="us-east5").location == "US-EAST5"
    assert [each.name for each in client.list_buckets(page_size=1)] == [bucket.name, "lab-runs"]
    with pytest.raises(exceptions.Conflict):
        client.create_bucket("lab-runs")
    with pytest.raises(exceptions.NotFound):
        client.get_bucket("absent")


def test_an_object_comes_back_as_sent_and_stays_out_of_the_traffic(user, bucket):
    name, data = "runs/a b+c:50%/é.log", b"private words\r\n--\xff\r\n"
    bucket.blob(name).upload_from_string(data, content_type="text/plain")
    stored = bucket.get_blob(name)
    assert (stored.size, stored.content_type) == (len(data), "text/plain")
    assert stored.updated == stored.time_created

    fresh = bucket.blob(name)
    assert fresh.download_as_bytes(checksum="md5") == data
    assert fresh.generation == stored.generation
    assert stored.download_as_bytes(start=8, end=12) == b"words"
    assert "private words" not in str(user.emulator.traffic())
    stored.delete()
    assert bucket.get_blob(name) is None


def test_of_two_writers_only_the_one_who_saw_the_latest_generation_wins(bucket):
    lock = bucket.blob("lock")
    lock.upload_from_string("ada", if_generation_match=0)
    first = lock.generation
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("lock").upload_from_string("bob", if_generation_match=0)
    with pytest.raises(exceptions.NotModified):
        bucket.blob("lock").download_as_bytes(if_generation_not_match=first)

    lock.upload_from_string("ada again", if_generation_match=first)
    assert bucket.blob("lock").download_as_bytes(if_generation_not_match=first) == b"ada again"
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("lock").delete(if_generation_match=first)
    bucket.blob("lock").delete(if_generation_match=lock.generation)
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("lock").upload_from_string("late", if_generation_match=lock.generation)


def test_a_list_folds_folders_and_resumes_from_an_offset(user, bucket):
    for name in ("a", "b/1", "b/2", "c", "d/1"):
        upload(user, f"tree/{name}", b"").raise_for_status()
    listing = bucket.list_blobs(prefix="tree/", delimiter="/", page_size=1)
    assert [blob.name for blob in listing] == ["tree/a", "tree/c"]
    assert (listing.prefixes, listing.page_number) == ({"tree/b/", "tree/d/"}, 4)
    later = bucket.list_blobs(prefix="tree/", start_offset="tree/b/2")
    assert [blob.name for blob in later] == ["tree/b/2", "tree/c", "tree/d/1"]


def test_an_object_that_is_written_too_often_is_refused_for_a_while(user):
    replies = [upload(user, "hot", b"x") for _ in range(12)]
    assert all(reply.ok for reply in replies[:5])
    refusal = next(reply for reply in replies if reply.status_code == 429)
    assert refusal.json()["error"]["errors"][0]["reason"] == "rateLimitExceeded"
    assert upload(user, "cool", b"x").ok
    assert until(lambda: upload(user, "hot", b"x").ok, "the object to take a write again")


def test_an_upload_can_be_large_but_not_endless(user, bucket):
    mebibyte = bytes(range(256)) * 4096
    assert upload(user, "code.tar", mebibyte * 20).json()["size"] == str(20 << 20)
    assert bucket.blob("code.tar").download_as_bytes() == mebibyte * 20
    assert upload(user, "huge.tar", (mebibyte for _ in range(301))).status_code == 413


def test_a_writer_that_dies_while_sending_leaves_no_object(user, bucket):
    address = urlsplit(user.endpoint)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(
            f"POST /upload/storage/v1/b/{bucket.name}/o?uploadType=media&name=torn HTTP/1.1\r\n"
            f"Host: {address.netloc}\r\nAuthorization: Bearer {user.token}\r\n"
            "Content-Length: 100\r\n\r\nhalf".encode()
        )
    assert bucket.get_blob("torn") is None


def test_storage_needs_a_token(user):
    url = user.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"] + "b/emulated-bucket/o"
    assert requests.get(url, timeout=30).status_code == 401

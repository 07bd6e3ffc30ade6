"""Real `gcloud storage` copies to, within and from the emulator's buckets, and lists them."""

import random

BUCKET = "gs://emulated-bucket"


def test_a_folder_goes_up_is_listed_and_copied_and_comes_back_whole(gcloud, tmp_path):
    # gcloud sends the first two in one request, the third resumably, and the last in pieces
    # that it then joins.
    files = {"empty": b"", "sub/a b.txt": b"one\r\n\r\ntwo\n"}
    files |= {name: random.randbytes(size) for name, size in [("big", 9 << 20), ("huge", 11 << 20)]}
    for name, data in files.items():
        (path := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    gcloud("set storage/parallel_composite_upload_threshold 10M", "config")

    gcloud(f"cp -r {tmp_path}/out {BUCKET}/run", "storage")
    gcloud(f"cp {BUCKET}/run/big {BUCKET}/copy", "storage")
    assert gcloud(f"ls {BUCKET}", "storage").split() == [f"{BUCKET}/copy", f"{BUCKET}/run/"]
    (back := tmp_path / "back").mkdir()
    gcloud(f"cp -r {BUCKET}/run {BUCKET}/copy {back}", "storage")
    assert {name: (back / "run" / name).read_bytes() for name in files} == files
    assert (back / "copy").read_bytes() == files["big"]

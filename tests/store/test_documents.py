"""Typed documents that other versions, and other writers, share."""

import msgspec
import pytest

from tpudeck.store.blobs import Folder
from tpudeck.store.documents import Documents, TooNew, decode


class Note(msgspec.Struct):
    text: str
    format: int = 1


async def test_a_write_over_a_stale_generation_is_refused(tmp_path):
    notes = Documents(lambda: Folder(tmp_path), Note, 1)
    assert await notes.read("a") == (None, 0)
    first = await notes.write("a", Note("one"), 0)
    assert await notes.write("a", Note("two"), 0) is None
    assert await notes.read("a") == (Note("one"), first)
    assert await notes.write("a", Note("two"), first)


@pytest.mark.parametrize("data", [b"", b'{"text": 1}', b'{"text": "\xff"}', b'{"format": 2}'])
async def test_an_unreadable_document_is_none_and_has_a_generation(tmp_path, data):
    generation = Folder(tmp_path).write("a", data)
    assert await Documents(lambda: Folder(tmp_path), Note, 1).read("a") == (None, generation)


def test_a_newer_format_is_told_from_damage_whatever_its_fields():
    with pytest.raises(TooNew):
        decode(b'{"format": 2, "text": []}', Note, 1)
    assert decode(b'{"format": 2, "text": "a"}', Note) == Note("a", 2)

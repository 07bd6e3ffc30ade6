"""Read and write typed JSON documents, which other versions of tpudeck may have written."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from tpudeck.concurrency import in_thread
from tpudeck.store.blobs import Blobs

T = TypeVar("T")


class TooNew(ValueError):
    """The document is in a format that this tpudeck does not read."""


class _Header(msgspec.Struct):
    format: int = 1


def decode(data: bytes, kind: type[T], newest: int | None = None) -> T:
    """Raise ValueError if the document is damaged, and TooNew if its format is above `newest`."""
    try:
        if newest is not None and msgspec.json.decode(data, type=_Header).format > newest:
            raise TooNew
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


class Documents(Generic[T]):
    """The documents of one type in a bucket."""

    def __init__(self, blobs: Callable[[], Blobs], kind: type[T], newest: int | None) -> None:
        self._blobs, self._kind, self._newest = blobs, kind, newest

    async def read(self, name: str) -> tuple[T | None, int]:
        """Return the document, or None if it is absent, damaged or too new, and its generation."""
        data, generation = await in_thread(lambda: self._blobs().read(name) or (b"", 0))
        try:
            return decode(data, self._kind, self._newest), generation
        except ValueError:
            return None, generation

    async def write(self, name: str, document: T, if_generation: int | None = None) -> int | None:
        """Store the document as `Blobs.write` does, and return what that returns."""
        data = msgspec.json.encode(document)
        return await in_thread(lambda: self._blobs().write(name, data, if_generation))


def carried_over(stored: object, known: object, changed: object) -> object:
    """Return `changed`, with whatever `stored` has that `known`, our reading of it, lacks.

    All three are plain JSON values. A part that the change removes takes its unknown fields along.
    """
    match stored, known, changed:
        case dict(whole), dict(before), dict(after):
            unknown = {key: value for key, value in whole.items() if key not in before}
            return unknown | {
                key: carried_over(whole.get(key), before.get(key), value)
                for key, value in after.items()
            }
        case [*whole], [*before], [*after] if len(whole) == len(before):
            items = []
            for place, item in enumerate(after):
                in_place = len(after) == len(before) and before[place] not in after
                if before[place : place + 1] == [item] or (in_place and item not in before):
                    item = carried_over(whole[place], before[place], item)
                elif item in before:
                    item = carried_over(whole[before.index(item)], item, item)
                items.append(item)
            return items
    return changed

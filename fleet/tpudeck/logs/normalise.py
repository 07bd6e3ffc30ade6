"""Strip from a line what must differ when several workers print it."""

import functools
import operator
import re
from collections.abc import Callable, Hashable

from tpudeck.logs.levels import shape
from tpudeck.model.log_entries import ERROR, Entry

_HEAD = 600  # the rest of a longer line is compared as it stands
_NUMBER = r"0+(?:[.,]0+)*(?:e[-+]?0+)?"
_SPAN = r"(?:0+:)?00:00"
_RANK = r"(?:process|rank|worker|host|task|node)(?:[_ ]?(?:id|idx|index))?"
_LEVEL = "(?:debug|info|warning|error|critical)"
_HOST = r"\b[a-z][-a-z0]{0,62}-w-0+\b"

# These match shapes, in which every digit is 0.
_INCIDENTAL = rf"""
      (?<![a-z0]) [iwef]0000\ 00:00:[0.]+ \ +0+\               # glog, and its thread
    | 0000[-/]00[-/]00 [t\ _] 00:00:00 (?:[.,]0+)? (?:z|[-+]00:?00)?
      (?: [-\ |:]+ (?:{_LEVEL}[-\ |:]+)? (?:\[0+\]|0{{3,}}(?=\ *[-|:])) (?!.*loss) )?  # and a pid
    | (?<![0:]) 00:00:00 (?:[.,]0+)?
    | (?: ^\[? | "(?:t|ts|time|timestamp)":\ ? ) 0{{10}} (?:\.0+)? (?!0)      # seconds since 1970
    | \b (?:pid|tid|ppid|thread|threadid|thread_id) ["':=\ -]{{1,3}} 0+
    | \[ {_RANK} [:=\ ]? 0+ (?:/0+)? \] | (?<=[a-z]) \[ 0{{3,7}} \] (?=:)
    | \[ 0{{12,}} \] | \b 0x[0a-f]{{6,}} \b
"""
_MEASURED = rf"""
    | {_HOST} | \b 0{{1,3}}(?:\.0{{1,3}}){{3}} \b
    | (?<![a-z]) {_RANK} (?:\ is\ |["':=_\ \#-]{{1,3}})? 0+ (?![.0])
    | {_SPAN} (?: < (?:{_SPAN}|\?) )? (?=[,\]])                             # tqdm's times
    | (?<![a-z0.]) \ * {_NUMBER} \ ? (?: s/it|[a-z]{{0,10}}/s(?:ec)?|[mun]?s|sec(?:ond)?s? ) \b
    | \b (?: seconds | secs? | dt | eta | mfu | [a-z_]{{0,20}}(?:time|elapsed|duration|throughput)
           | [a-z_]{{1,20}}(?:/s|/sec|_per_sec(?:ond)?)(?:/[a-z]+)? ) ["':=\ ]{{1,4}} {_NUMBER}
"""
_IN_ERRORS = re.compile(_INCIDENTAL.encode(), re.VERBOSE)
_IN_OTHERS = re.compile((_INCIDENTAL + _MEASURED).encode(), re.VERBOSE)
_HOST_NAME = re.compile(r"-w-(\d+)\b")


def fold_key(entry: Entry) -> Hashable:
    """Return a key that ignores times, ids and speeds. That of an error keeps speeds and peers."""
    text, failed = entry.text, entry.level == ERROR
    if failed and "-w-" in text:
        own = str(entry.worker)
        text = _HOST_NAME.sub(lambda name: "-w-" if name[1] == own else name[0], text)
    if len(text) <= _HEAD:
        return _picker(shape(text), failed)(text.encode(errors="replace"))
    head = text[:_HEAD]
    return _picker(shape(head), failed)(head.encode(errors="replace")), hash(text[_HEAD:])


@functools.lru_cache(8192)
def _picker(shape: bytes, failed: bool) -> Callable[[bytes], Hashable]:
    """Return a function that picks the parts to compare from a line of this shape."""
    kept, start = [], 0
    for found in (_IN_ERRORS if failed else _IN_OTHERS).finditer(shape.lower()):
        kept.append(slice(start, found.start()))
        start = found.end()
    return operator.itemgetter(*kept, slice(start, None))

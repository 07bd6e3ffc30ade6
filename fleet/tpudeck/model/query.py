"""Pick slices by a few typed words, such as `v6e owner:ada !spot`."""

from collections.abc import Callable

from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck.model.views import SliceView

_FIELDS: dict[str, Callable[[SliceView], str]] = {
    "name": lambda view: view.name,
    "project": lambda view: view.slice.ref.project,
    "zone": lambda view: view.slice.ref.zone,
    "type": lambda v: f"{v.slice.accelerator} {v.slice.accelerator.replace('v5litepod', 'v5e')}",
    "pricing": lambda view: view.slice.pricing,
    "state": lambda view: f"{view.slice.state} {view.run.state if view.run else ''}",
    "owner": lambda view: view.owner or "",
    "attention": lambda v: (
        f"attention {v.attention.kind} {v.attention.text}" if v.attention else ""
    ),
    "label": lambda view: " ".join(f"{key}={value}" for key, value in view.slice.labels.items()),
}
_UNNAMED = [read for field, read in _FIELDS.items() if field != "label"]


def matcher(query: str) -> Callable[[SliceView], bool]:
    """Return a test that finds every word, in any field or the one named. `!` negates a word."""
    terms = []
    for word in query.lower().split():
        field, colon, wanted = word.removeprefix("!").rpartition(":")
        if colon and field not in _FIELDS:
            hint = did_you_mean(field, _FIELDS) or f" The fields are {', '.join(_FIELDS)}."
            raise InvalidInput(f"Slices have no {field!r} to filter by.{hint}")
        if wanted:
            terms.append(([_FIELDS[field]] if colon else _UNNAMED, wanted, word[0] == "!"))

    def matches(view: SliceView) -> bool:
        return all(
            any(wanted in read(view).lower() for read in readers) != negated
            for readers, wanted, negated in terms
        )

    return matches

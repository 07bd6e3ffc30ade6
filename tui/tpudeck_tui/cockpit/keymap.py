"""Give actions the keys that a person chose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from textual.keys import Keys

from tpudeck.errors import InvalidInput, did_you_mean
from tpudeck_tui.cockpit.actions import Action

_NAMED_KEYS = {key.value for key in Keys} - {"<any>"}
_SPELLINGS = {"esc": "escape", "return": "enter"}


def remapped(actions: Sequence[Action], wanted: Mapping[str, str]) -> tuple[Action, ...]:
    """Apply the settings' `[keys]` table. Refuse two actions on one key of one page."""
    ids = [action.id for action in actions]
    for id in wanted.keys() - set(ids):
        hint = did_you_mean(id, ids) or f" The actions are {', '.join(ids)}."
        raise InvalidInput(f"[keys] in settings.toml has an unknown action, {id}.{hint}")
    table = tuple(
        replace(a, keys=" ".join(map(_key, wanted[a.id].split()))) if a.id in wanted else a
        for a in actions
    )
    taken: dict[tuple[str, str], str] = {}
    for action in table:
        for place in ((page, key) for page in action.pages.split() for key in action.keys.split()):
            if (other := taken.setdefault(place, action.id)) != action.id:
                raise InvalidInput(
                    f"[keys] in settings.toml puts both {other} and {action.id} on {place[1]}."
                    ' Give one of them another key, or "" for none.'
                )
    return table


def _key(written: str) -> str:
    if len(written) == 1:
        return written
    name = written.lower().replace("^", "ctrl+").replace("ctrl-", "ctrl+")
    if (name := _SPELLINGS.get(name, name)) not in _NAMED_KEYS:
        raise InvalidInput(
            f"[keys] in settings.toml has an unknown key, {written}."
            f"{did_you_mean(name, _NAMED_KEYS)} Write keys like x, X, ctrl+x, f5 or space."
        )
    return name

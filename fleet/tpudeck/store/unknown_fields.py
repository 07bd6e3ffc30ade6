"""Carry the fields that this version does not know from a stored document into its next state."""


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

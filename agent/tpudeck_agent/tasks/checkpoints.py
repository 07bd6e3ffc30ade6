"""Which checkpoints in a folder can be resumed from. A pure function."""

import re
from collections.abc import Iterable

# Orbax may put a word before the step, and pad it with zeros. A folder that is still being
# written has a suffix after the step, and so does not match.
_ORBAX = re.compile(r"(?:[A-Za-z][A-Za-z0-9_-]*_)?([0-9]{1,18})/")
_FLAX_FILE = re.compile(r"checkpoint_([0-9]{1,18})")  # written under another name first
_HUGGING_FACE = re.compile(r"checkpoint-([0-9]{1,18})/")
_WRITTEN_LAST = "trainer_state.json", "random_states_0.pkl"  # by the Trainer, and by Accelerate


def proofs(names: Iterable[str], in_bucket: bool) -> list[tuple[int, str]]:
    """List each step, the newest first, with a path that exists only once it is complete.

    The names are those directly in the checkpoint folder, and a folder's ends with a slash. In a
    bucket, Orbax gives a step its final name from the first byte, and adds a marker at the end.
    """
    found = []
    for name in names:
        if step := _ORBAX.fullmatch(name):
            found.append((int(step[1]), f"{name}commit_success.txt" if in_bucket else name))
        elif step := _FLAX_FILE.fullmatch(name):
            found.append((int(step[1]), name))
        elif step := _HUGGING_FACE.fullmatch(name):
            found += [(int(step[1]), name + last) for last in _WRITTEN_LAST]
    return sorted(found, reverse=True)

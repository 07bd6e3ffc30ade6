"""Write a log to a file."""

import os
from functools import partial
from pathlib import Path

from tpudeck import InvalidInput
from tpudeck.api.logs import Feed, Scrollback
from tpudeck.concurrency import in_thread
from tpudeck.model import wording
from tpudeck.model.progress import Say
from tpudeck_tui.messages import log_wording


async def save(log: Scrollback, feed: Feed, name: str, say: Say) -> str:
    """Save every line that the filter lets through, as a pipe gets it. Never overwrite a file."""
    path, count, pages = Path(os.path.expanduser(name)).absolute(), 0, log.everything()
    try:
        with path.open("x", encoding="utf-8") as file:
            say(f"Saving to {path}…")
            missed = await feed.complete()
            async for entries in pages:
                await in_thread(partial(file.write, log_wording.plain_lines(entries)))
                count += len(entries)
    except OSError as error:
        raise InvalidInput(f"Cannot save to {path}: {error.strerror}. Give another name.") from None
    doubt = f" Some may be missing: {missed[0]}" if missed else ""
    return f"Saved {wording.count(count, 'line')} to {path}.{doubt}"

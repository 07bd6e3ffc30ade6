"""Open a file that a person saved. The library reads all such files through here too."""

import io
import json
from pathlib import Path


def open_text(path: Path, errors: str = "strict", newline: str | None = None) -> io.TextIOWrapper:
    """Read UTF-8, with or without a BOM, or the UTF-16 that PowerShell's `>` writes."""
    raw = path.open("rb")
    # Three bytes hold the BOM. With a fourth, a rotated log's leading NULs would mean UTF-32.
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(3)[:3]), errors, newline)

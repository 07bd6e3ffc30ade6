"""Read and apply .gitignore files, for folders that git itself cannot list."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tpudeck_agent.environment.text_files import open_text

if TYPE_CHECKING:
    from dulwich.ignore import Pattern


class Rule(NamedTuple):
    base: str  # the folder of its file, which ends with a slash unless it is the top
    pattern: "Pattern"

    def matches(self, path: str, is_folder: bool) -> bool:
        name = os.fsencode(path.removeprefix(self.base))
        return path.startswith(self.base) and self.pattern.matches(name, is_folder)


def is_ignored(path: str, is_folder: bool, rules: list[Rule]) -> bool:
    last = next((rule for rule in reversed(rules) if rule.matches(path, is_folder)), None)
    return last is not None and last.pattern.is_exclude


def read_rules(file: Path, base: str) -> list[Rule]:
    if not file.is_file():
        return []
    from dulwich.ignore import Pattern, read_ignore_patterns
    from dulwich.wildmatch import MalformedPattern

    rules = []
    with open_text(file, "surrogateescape") as text:
        for line in read_ignore_patterns(io.BytesIO(text.read().encode(errors="surrogateescape"))):
            with suppress(MalformedPattern):  # git passes over it too
                rules.append(Rule(base, Pattern(line)))
    return rules

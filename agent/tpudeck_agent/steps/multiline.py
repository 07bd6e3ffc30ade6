"""Join a record that is printed over several lines: a pretty-printed dict, or a table."""

import re

_MAX_LINES = 300
_ROW = re.compile(r"\| +([^|]{1,80}?) +\| +([^| ]{0,30}) *\|$")


class Joiner:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._depth = 0  # of a dict's braces
        self._section = ""  # of a table
        self.open = False

    def feed(self, text: str) -> str | None:
        """Return the line, the record that it completes, or None if it is held back."""
        if len(self._parts) > _MAX_LINES:
            self._close("")
        if self._depth:
            is_number = text[:1].isdigit() and "|" not in text
            if is_number or text.startswith(("'", '"', "}", "]", "dtype=")):
                self._parts.append(text)
                self._depth += text.count("{") - text.count("}")
                return self._close(" ") if self._depth <= 0 else None
            # A bar on the other stream can be drawn in the middle of it.
            if "%" not in text:
                self._close("")
            return text
        if text.startswith("|") and (row := _ROW.match(text)):
            if row[2]:
                self._parts.append(f"{self._section}{row[1].replace(' ', '_')}={row[2]}")
            else:
                self._section = row[1]
            self.open = True
            return None
        if self.open:
            table = self._close(", ")
            return table if text.startswith("---") else text
        if text.startswith("{") and text.endswith((",", "{")):
            self._depth = max(text.count("{") - text.count("}"), 0)
            if self._depth:
                self._parts, self.open = [text], True
                return None
        return text

    def _close(self, separator: str) -> str:
        whole = separator.join(self._parts)
        self._parts, self._depth, self._section, self.open = [], 0, "", False
        return whole

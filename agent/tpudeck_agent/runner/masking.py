"""Hide secrets in a stream of bytes, however it is cut into pieces."""

import os
import re

MASK = b"***"
SHORTEST = 4  # anything shorter would be found all over the log
# A URL's password, and a key among other settings, as in a header, a query or JSON.
_PARTS = (
    rb"://[^\s/:]*:([^\s/]+)@",
    rb"""(?i)(?:token|key|secret|password|signature|bearer)["']?[=: ] ?["']?([^\s"'&;,]{8,})""",
)


class Masker:
    def __init__(self, secrets: list[str]) -> None:
        lines = {line.strip() for value in secrets for line in os.fsencode(value).splitlines()}
        # A program may print the secret part of a value without the rest.
        lines |= {found for line in lines for part in _PARTS for found in re.findall(part, line)}
        self._hidden = sorted((x for x in lines if len(x) >= SHORTEST), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._hidden)))
        self._held = b""

    def line(self, text: str) -> str:
        """Mask a whole line, for a reader that is given those."""
        return self.feed(f"{text}\n".encode())[:-1].decode(errors="replace")

    def feed(self, data: bytes) -> bytes:
        """Mask the data, holding back what may begin a secret. No data ends the stream."""
        if not self._hidden:
            return data
        text = self._held + data
        cut = min(_unfinished(text, secret) for secret in self._hidden) if data else len(text)
        for found in self._pattern.finditer(text, text.rfind(b"\n") + 1):
            cut = found.start() if found.start() < cut < found.end() else cut
        self._held = text[cut:]
        return self._pattern.sub(MASK, text[:cut])


def _unfinished(text: bytes, secret: bytes) -> int:
    """Return the offset from which the text could go on to be the secret."""
    at = max(len(text) - len(secret), text.rfind(b"\n"))
    while (at := text.find(secret[:1], at + 1)) >= 0:
        if secret.startswith(text[at:]):
            return at
    return len(text)

"""Write a notice in the form that its webhook takes.

A notice quotes logs, so each form also keeps it from mentioning people or forging a link.
"""

import json
import re
from typing import Any
from urllib.parse import urlsplit

_DISCORD = re.compile(r"(/api(?:/v\d+)?/webhooks/\d+/[^/]+)(?:/slack)?/?")
_GOOGLE_CHAT = re.compile(r"/v1/spaces/[^/]+/messages")
_TEAMS = re.compile(r".*/workflows/[^/]+/triggers/manual/paths/invoke")
_NO_PREVIEWS = 4  # Discord's flag
# In bytes of UTF-8, which never count for less than a service's own unit.
_DISCORD_MOST, _CHAT_MOST = 2000, 4000


def request(url: str, fields: dict[str, Any]) -> tuple[str, str, bytes]:
    """Return the URL, content type and body. `fields` is the general form, which has `text`."""
    parts, text = urlsplit(url), fields["text"]
    host = parts.hostname or ""
    if host.startswith("ntfy."):  # at a topic's URL, the body is the message
        return url, "text/plain; charset=utf-8", _shortened(text, _CHAT_MOST).encode()
    if host.endswith((".slack.com", ".slack-gov.com")):
        fields = {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")}
    elif discord := _DISCORD.fullmatch(parts.path):
        url = parts._replace(path=discord[1]).geturl()  # its /slack form cannot forbid mentions
        content = _shortened(re.sub(r"([\\*_~|`\[\]<>#])", r"\\\1", text), _DISCORD_MOST)
        fields = {"content": content, "allowed_mentions": {"parse": []}, "flags": _NO_PREVIEWS}
    elif _GOOGLE_CHAT.fullmatch(parts.path):  # it has no escape for <users/all>
        fields = {"text": _shortened(text.replace("<", "<\N{ZERO WIDTH SPACE}"), _CHAT_MOST)}
    elif _TEAMS.fullmatch(parts.path):  # a flow of the user's own may read the other fields
        fields = {**fields, **_card(_shortened(text, _CHAT_MOST))}
    return url, "application/json", json.dumps(fields).encode()


def _card(text: str) -> dict[str, Any]:
    """A TextRun, unlike a TextBlock, is not read as Markdown."""
    block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _shortened(text: str, most: int) -> str:
    """Cut the middle out, since the advice and the slice's name come last."""
    data, half = text.encode(errors="replace"), most // 2 - 3
    if len(data) > most:
        data = data[:half] + b" ... " + data[-half:]
    return data.decode(errors="ignore")

"""Shows messages, whose parts in backticks are code. Nothing else in a message is markup."""

import html
import re

from nicegui import ui

_CODE_PATTERN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def format_message_html(text: str) -> str:
    """Return `text` as HTML. All of it is escaped, because a message may quote a response."""
    return _CODE_PATTERN.sub(r"<code>\1</code>", html.escape(text))


def add_message(text: str = "") -> ui.html:
    """Add a message. The `set_content` method of the result also takes plain text."""
    return ui.html(text, sanitize=format_message_html)

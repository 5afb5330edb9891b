"""Log formatting and text output. Secrets are always masked, and a terminal gets short, wrapped messages."""

import json
import logging
import os
import re
import sys
import textwrap
from io import TextIOWrapper
from typing import TextIO, override

from singer_sdk.logging import StructuredFormatter

from rest_core.helpers.masking import mask_text, mask_values
from rest_core.helpers.patterns import compile_lazily

# The progress display is drawn below the cursor, so this sequence erases it before a message is written.
ERASE_BELOW = "\x1b[J"

_BOLD_YELLOW = "\x1b[1;33m"
_BOLD_RED = "\x1b[1;31m"
_RESET_STYLE = "\x1b[0m"
_LABELS_AND_STYLES = {
    logging.WARNING: ("Warning:", _BOLD_YELLOW),
    logging.ERROR: ("Error:", _BOLD_RED),
    logging.CRITICAL: ("Error:", _BOLD_RED),
}
_DEFAULT_TERMINAL_WIDTH = 80
_SUPPRESSED_SDK_MESSAGES = ("Skipping parse of env var settings", "Added '%s' as child stream")
_STRUCTURED_TEXT_FIELDS = ("message", "exception", "extra")
_CONTROL_CHARACTER_PATTERN = compile_lazily(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def configure_logging() -> None:
    """Add masking and filtering to the root logger's handlers. Call it after the SDK has installed its handler."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(_is_relevant)
        if is_interactive_terminal():
            handler.addFilter(_is_shown_on_terminal)
            handler.setFormatter(_TerminalFormatter())
        else:
            handler.setFormatter(_MaskingFormatter(handler.formatter or logging.Formatter()))
    logging.getLogger("urllib3").setLevel(logging.ERROR)


def is_interactive_terminal() -> bool:
    """Return whether stderr is a terminal whose format no logging config, such as Meltano's, has set."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and "SINGER_SDK_LOG_CONFIG" not in os.environ


def replace_control_characters(text: str) -> str:
    """Replace control characters with U+FFFD, so that a server's text cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTER_PATTERN.sub("\ufffd", text.replace("\r\n", "\n"))


def sanitize_text(text: str) -> str:
    """Mask the secrets and replace the control characters in `text`."""
    return replace_control_characters(mask_text(text))


def wrap_text(text: str, width: int) -> str:
    """Wrap each line of `text` between words, with a hanging indent. URLs and YAML snippets stay on one line."""
    return "\n".join(_wrap_line(line, width) for line in text.split("\n"))


def echo(line: str) -> None:
    """Print a sanitized line of a command's report to stdout."""
    print(sanitize_text(line), file=get_lenient_stdout(), flush=True)


def get_lenient_stdout() -> TextIO:
    """Return stdout, reconfigured to escape the characters that its encoding lacks instead of raising an error."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return sys.stdout


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun, as in `1 record` and `1,200 records`."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


class _MaskingFormatter(logging.Formatter):
    """Masks the secrets in another formatter's output, including tracebacks."""

    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self._formatter = formatter

    @override
    def format(self, record: logging.LogRecord) -> str:
        text = self._formatter.format(record)
        if record.name == "singer_sdk.metrics":
            return text
        if isinstance(self._formatter, StructuredFormatter):
            return _mask_structured_log(text)
        return mask_text(text)


class _TerminalFormatter(logging.Formatter):
    """Formats a log record as its wrapped message, with a colored label for warnings and errors."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        label, style = _LABELS_AND_STYLES.get(record.levelno, ("", ""))
        message = sanitize_text(super().format(record))
        width = os.get_terminal_size(sys.stderr.fileno()).columns or _DEFAULT_TERMINAL_WIDTH
        text = wrap_text(f"{label} {message}".strip(), width)
        if label and not os.environ.get("NO_COLOR"):
            text = text.replace(label, f"{style}{label}{_RESET_STYLE}", 1)
        return ERASE_BELOW + text


def _mask_structured_log(line: str) -> str:
    """Mask the free-text fields of a JSON log line. Masking the serialized line could make it invalid JSON."""
    fields = json.loads(line)
    for name in fields.keys() & _STRUCTURED_TEXT_FIELDS:
        fields[name] = mask_values(fields[name])
    return json.dumps(fields, separators=(",", ":"))


def _is_relevant(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_SUPPRESSED_SDK_MESSAGES)


def _is_shown_on_terminal(record: logging.LogRecord) -> bool:
    """Hide the SDK's INFO messages and metrics, which the progress summary replaces."""
    return record.levelno != logging.INFO or not record.name.startswith("singer_sdk")


def _wrap_line(line: str, width: int) -> str:
    is_yaml_snippet = re.match(r"\s+\w+: [\[{]", line)
    if is_yaml_snippet:
        return line  # The user is meant to paste it into the config.
    indent_width = len(line) - len(line.lstrip())
    hanging_indent = " " * (indent_width + 2)
    return textwrap.fill(line, width, subsequent_indent=hanging_indent, break_long_words=False, break_on_hyphens=False)

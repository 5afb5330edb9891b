"""Detection of a body's format from its first bytes, its media type and its file name."""

import re
from enum import StrEnum
from functools import lru_cache

from rest_core.formats.body import MAX_IN_MEMORY_BYTES, SpooledBody
from rest_core.formats.options import DecodeOptions
from rest_core.helpers.json import loads
from rest_core.helpers.patterns import compile_lazily
lazy from rest_core.formats.csv_sniffer import is_csv_table


class DocumentFormat(StrEnum):
    """The format of a body. All values except `html` and `empty` are also values of the `format` setting."""

    JSON = "json"
    JSONL = "jsonl"
    XML = "xml"
    CSV = "csv"
    TEXT = "text"
    BINARY = "binary"
    HTML = "html"
    EMPTY = "empty"


_SAMPLE_BYTES = 16 * 1024

_XML_PROLOG = rb"(?:<\?xml[^>]*>\s*)?(?:<!--(?:[^-]|-(?!->))*-->\s*)*"
_HTML_TAG = rb"<(?:head|body|meta|title|script|style|div|span|form|table|center|pre|h[1-3]|br|hr|[pba])[\s/>]"
_HTML_PAGE_PATTERN = compile_lazily(_XML_PROLOG + rb"<(?:!doctype\s+html|html[\s>])", re.IGNORECASE)
_HTML_FRAGMENT_PATTERN = compile_lazily(rb"[^<]*" + _HTML_TAG, re.IGNORECASE)
# The lookahead excludes a CSV header such as `<DATE>,<CLOSE>`.
_XML_PATTERN = compile_lazily(rb"<(?!\w+>[,;|])(?:\?|!|[A-Za-z_\x80-\xff][^\s<>@/,;]*[\s/>])")
_JSON_PATTERN = compile_lazily(rb"""\x1e|\{\s*["}]|\[\s*(?:[][{"]|(?:-?\d[\d.eE+]*|true|false|null|NaN)\s*[],])""")
_BINARY_PATTERN = compile_lazily(rb"[\0-\x06\x0e-\x19]|^%PDF-")

# The first match wins.
_MEDIA_TYPE_PATTERNS = {
    DocumentFormat.JSONL: r"nd-?json|json-?l(?!d)|json-seq|stream\+json",
    DocumentFormat.JSON: r"json",
    DocumentFormat.HTML: r"html",
    DocumentFormat.XML: r"xml$",
    DocumentFormat.CSV: r"csv|tsv|separated-values|ms-excel",
    DocumentFormat.BINARY: r"^(image|audio|video|font)/|pdf",
}


def detect_format(content: SpooledBody, content_type: str, filename: str, options: DecodeOptions) -> DocumentFormat:
    """Return the format of `content`.

    The `format` setting applies unless `content` is unmistakably in another format, as error responses often are.
    """
    configured_format = options.format
    sample = content.read(_SAMPLE_BYTES).lstrip()
    declared_format = _get_declared_format(content_type, filename)

    if not sample:
        is_whitespace = content.size <= _SAMPLE_BYTES and configured_format != "binary"
        if is_whitespace or not content.size:
            return DocumentFormat.EMPTY
    if configured_format == "text":
        return DocumentFormat.TEXT
    if configured_format != "binary" and _JSON_PATTERN.match(sample):
        return _detect_json_variant(content, configured_format, declared_format)
    if _is_html(sample, configured_format, declared_format):
        return DocumentFormat.HTML
    if configured_format == "csv" and sample.startswith(b"<?xml"):
        return DocumentFormat.XML
    if configured_format != "auto":
        return DocumentFormat(configured_format)
    if options.is_read_as_text:
        return DocumentFormat.TEXT
    return _sniff_format(sample, declared_format, options)


@lru_cache(maxsize=256)
def get_format_for_media_type(media_type: str) -> DocumentFormat | None:
    """Return the format that `media_type` denotes, or None. A file extension is accepted too."""
    normalized_type = media_type.strip().lower()
    for document_format, pattern in _MEDIA_TYPE_PATTERNS.items():
        if re.search(pattern, normalized_type):
            return document_format
    return None


def _get_declared_format(content_type: str, filename: str) -> DocumentFormat | None:
    media_type = content_type.partition(";")[0]
    declared_format = get_format_for_media_type(media_type)
    if declared_format is None and "." in filename:
        extension = filename.rpartition(".")[2]
        return get_format_for_media_type(extension)
    return declared_format


def _detect_json_variant(
    content: SpooledBody, configured_format: str, declared_format: DocumentFormat | None
) -> DocumentFormat:
    """Distinguish JSON from JSON Lines."""
    if configured_format == "json":
        return DocumentFormat.JSON
    if configured_format == "jsonl" or declared_format is DocumentFormat.JSONL:
        return DocumentFormat.JSONL
    if configured_format == "auto" and _has_multiple_json_values(content):
        return DocumentFormat.JSONL
    return DocumentFormat.JSON


def _has_multiple_json_values(content: SpooledBody) -> bool:
    """Return whether the first line is a complete JSON value and more content follows it."""
    prefix = content.read(MAX_IN_MEMORY_BYTES).lstrip()
    line_end = prefix.find(b"\n")
    if line_end < 0 or not prefix[line_end : line_end + _SAMPLE_BYTES].strip():
        return False
    try:
        loads(prefix[:line_end])
    except ValueError, RecursionError:
        return False
    return True


def _is_html(sample: bytes, configured_format: str, declared_format: DocumentFormat | None) -> bool:
    if _HTML_PAGE_PATTERN.match(sample):
        return True
    if declared_format is not DocumentFormat.HTML or configured_format == "xml":
        return False
    return _HTML_FRAGMENT_PATTERN.match(sample) is not None


def _sniff_format(sample: bytes, declared_format: DocumentFormat | None, options: DecodeOptions) -> DocumentFormat:
    """Return the format under `format: auto` of a body that starts as neither JSON nor HTML."""
    if _XML_PATTERN.match(sample):
        return DocumentFormat.XML
    if options.csv.model_fields_set:
        return DocumentFormat.CSV
    if declared_format and declared_format is not DocumentFormat.HTML:
        return declared_format
    if _BINARY_PATTERN.search(sample):
        return DocumentFormat.BINARY
    if b"\n" not in sample and b"\r" not in sample:
        return DocumentFormat.TEXT
    # Leading whitespace was stripped, so a sample can be shorter than `_SAMPLE_BYTES` and still be truncated.
    is_complete = len(sample) < _SAMPLE_BYTES // 2
    if is_csv_table(sample.decode(errors="replace"), is_complete=is_complete):
        return DocumentFormat.CSV
    return DocumentFormat.TEXT

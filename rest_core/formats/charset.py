"""Conversion of a body from its declared character encoding to UTF-8, which is what every parser reads."""

import codecs
import io
import re
from functools import lru_cache, partial

from rest_core.errors import FormatError
from rest_core.formats.body import READ_CHUNK_BYTES, SpooledBody, iter_chunks
from rest_core.helpers.patterns import compile_lazily

# Each of these codecs removes the byte order mark. The UTF-32 mark starts with the UTF-16 mark, so it comes first.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CHARSET_PATTERN = compile_lazily(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
# A declaration that matches as ASCII is not in UTF-16, even if it names that encoding.
_XML_DECLARATION_PATTERN = compile_lazily(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf-?16))([\w.:-]+)""")
_MAX_DECLARATION_BYTES = 200
_MAX_UTF8_BYTES_PER_CHARACTER = 4


def get_declared_encoding(body: SpooledBody, content_type: str) -> str:
    """Return the encoding from the byte order mark, else the charset, else the XML declaration, else UTF-8.

    A label that is not a text encoding known to Python, such as `binary` or `utf8mb4`, is ignored.
    """
    prefix = body.read(_MAX_DECLARATION_BYTES)
    for bom, encoding in _ENCODINGS_BY_BOM.items():
        if prefix.startswith(bom):
            return encoding
    if charset := _parse_charset(content_type):
        return charset
    declaration = _XML_DECLARATION_PATTERN.match(prefix)
    if declaration and _is_text_encoding(declaration[1].decode()):
        return declaration[1].decode()
    return "utf-8"


@lru_cache(maxsize=256)
def _parse_charset(content_type: str) -> str | None:
    charset = _CHARSET_PATTERN.search(content_type)
    return charset[1] if charset and _is_text_encoding(charset[1]) else None


def _is_text_encoding(label: str) -> bool:
    try:
        "x".encode(label)  # Unlike `codecs.lookup`, this rejects codecs such as `base64` and `undefined`.
    except LookupError, UnicodeError:
        return False
    return True


def transcode_to_utf8(body: SpooledBody, encoding: str) -> SpooledBody:
    """Return `body` as UTF-8 without a byte order mark.

    A body that already has this form is not copied or validated; its parser reports invalid bytes.

    Raises:
        FormatError: If `encoding` is unknown, or `body` is not valid in it.
    """
    try:
        encoding = codecs.lookup(encoding).name
        if encoding == "utf-8":
            if body.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                return body
            encoding = "utf-8-sig"
        stream = io.TextIOWrapper(body.open(), encoding, newline="")
        text_chunks = iter(partial(stream.read, READ_CHUNK_BYTES), "")
        return SpooledBody.from_chunks(map(str.encode, text_chunks), _MAX_UTF8_BYTES_PER_CHARACTER * body.size)
    except LookupError as error:
        raise FormatError(f"the character encoding {encoding!r} is unknown; set `encoding`, such as utf-8") from error
    except UnicodeError as error:
        raise find_decoding_error(body, encoding) or error from None


def decode_utf8(content: SpooledBody) -> str:
    """Return `content` as a string.

    Raises:
        FormatError: If `content` is not valid UTF-8.
    """
    try:
        return content.read().decode()
    except UnicodeError as error:
        raise find_decoding_error(content) or error from None


def find_decoding_error(body: SpooledBody, encoding: str = "utf-8") -> FormatError | None:
    """Return an error with the number of the first line that is invalid in `encoding`, or None if all are valid."""
    line_number = 1
    try:
        for text in codecs.iterdecode(iter_chunks(body.open()), encoding):
            line_number += text.count("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object.count(b"\n", 0, error.start)
        encoding_name = encoding.removesuffix("-sig").upper()
        return FormatError(
            f"line {line_number} of the response is not valid {encoding_name}; "
            "set `encoding`, for example to cp1252 for a file from Windows"
        )
    return None

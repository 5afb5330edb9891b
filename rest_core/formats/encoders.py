"""Serialization of a rendered request body in each `body_format`."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode
lazy import csv
lazy import mimetypes
lazy import uuid

from markupsafe import Markup
from msgspec import Struct
from urllib3.fields import format_multipart_header_param
lazy import xmltodict

from rest_core.errors import FormatError
from rest_core.formats.body import iter_chunks
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.json import dumps, dumps_each
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import flatten_params
from rest_core.templates.context import FileReference
from rest_core.templates.escaping import escape_xml

_XML_KEY_PATTERN = compile_lazily(r"#text|@?[^\W\d][\w.:-]*")
_PART_DESCRIPTOR_KEYS = frozenset({"content", "filename", "type"})


class StreamingUpload(Struct, frozen=True):
    """A request body of bytes and files that has a known length, and can be streamed again for a retry."""

    parts: tuple[bytes | FileReference, ...]

    def __post_init__(self) -> None:
        # During the request, an unreadable file would be indistinguishable from a connection error.
        for part in self.parts:
            if isinstance(part, FileReference) and not os.access(part.path, os.R_OK):
                raise FormatError(f"the file {part.path.name!r} cannot be read")

    def __len__(self) -> int:
        return sum(map(_get_part_size, self.parts))

    def __iter__(self) -> Iterator[bytes]:
        for part in self.parts:
            if isinstance(part, bytes):
                yield part
            else:
                with part.path.open("rb") as file:
                    yield from iter_chunks(file)

    def __bytes__(self) -> bytes:
        return b"".join(self)


type EncodedBody = bytes | StreamingUpload


def encode_body(value: Any, body_format: str, encoding: str = "utf-8") -> tuple[EncodedBody, str]:
    """Serialize `value`, and return the body with its content type.

    Args:
        value: The rendered body. Bytes and files are sent unchanged.
        body_format: The `body_format` setting.
        encoding: The `body_encoding` setting.

    Raises:
        FormatError: If `value` cannot be represented in the format or the encoding.
    """
    try:
        if body_format == "multipart":
            return _encode_multipart(value, encoding)
        encode, content_type = _ENCODERS[body_format]
        if encoding != "utf-8" or content_type.startswith("text/"):
            content_type += f"; charset={encoding}"
        if isinstance(value, bytes):
            return value, content_type
        if isinstance(value, FileReference):
            return StreamingUpload((value,)), content_type
        return encode(value, encoding), content_type
    except UnicodeError as error:  # The exception holds the body, which may contain secrets.
        raise FormatError(f"the body cannot be encoded as {encoding}: {error}; see `body_encoding`") from None
    except TypeError as error:
        raise FormatError(f"the body cannot be serialized as {body_format}: {error}") from None


def serialize_xml_fragment(fields: Mapping[str, Any]) -> Markup:
    """Serialize `fields` as XML without a declaration. The key `@name` is an attribute, and `#text` is text content.

    Raises:
        FormatError: If a key is not a valid XML name, or a value has a character that XML does not allow.
    """
    try:
        text: str = xmltodict.unparse(_prepare_xml_value(fields), full_document=False)
    except ValueError as error:
        raise FormatError(f"the body cannot be serialized as xml: {error}") from None
    return Markup(text.replace("\r", "&#13;"))  # XML parsers normalize a literal carriage return to a line feed.


def _get_part_size(part: bytes | FileReference) -> int:
    if isinstance(part, bytes):
        return len(part)
    return part.path.stat().st_size


def _require_mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError("it must be an object")
    return value


def _encode_json(value: Any, encoding: str) -> bytes:
    body = dumps(value)
    if encoding == "utf-8":
        return body
    return body.decode().encode(encoding)


def _encode_jsonl(value: Any, encoding: str) -> bytes:
    lines = dumps_each(list(_flatten_lists(value)))
    body = b"\n".join([*lines, b""])
    if encoding == "utf-8":
        return body
    return body.decode().encode(encoding)


def _flatten_lists(value: Any) -> Iterator[Any]:
    for item in ensure_list(value):
        if isinstance(item, list):
            yield from _flatten_lists(item)
        else:
            yield item


def _encode_form(value: Any, encoding: str) -> bytes:
    params = list(flatten_params(_require_mapping(value)))
    return urlencode(params, encoding=encoding, errors="strict").encode()


def _encode_csv(value: Any, encoding: str) -> bytes:
    """Write objects below a header with all of their keys, and lists as rows without a header."""
    is_row_list = isinstance(value, list) and all(isinstance(row, (Mapping, list)) for row in value)
    rows = value if is_row_list else [value]
    if not all(isinstance(row, list) for row in rows):
        header = list(dict.fromkeys(key for row in rows for key in _require_mapping(row)))
        data_rows = [[row.get(key) for key in header] for row in rows]
        rows = [header, *data_rows]
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(to_text, row) for row in rows)
    return buffer.getvalue().encode(encoding)


def _encode_xml(value: Any, encoding: str) -> bytes:
    if isinstance(value, str):
        return str(value).encode(encoding, "xmlcharrefreplace")
    root_values = list(_require_mapping(value).values())
    if len(root_values) != 1 or isinstance(root_values[0], list):
        raise TypeError('it must have exactly one root element, as in `body: {row: "{{ record }}"}`')
    document = f'<?xml version="1.0" encoding="{encoding}"?>\n{serialize_xml_fragment(value)!s}'
    return document.encode(encoding, "xmlcharrefreplace")


def _prepare_xml_value(value: Any) -> Any:
    """Validate the keys in `value`, drop null attributes, and convert scalars to strings for xmltodict."""
    if isinstance(value, Mapping):
        for key in value:
            if not _XML_KEY_PATTERN.fullmatch(key):
                raise ValueError(f"{key!r} is not a valid element name")
        return {
            key: _prepare_xml_value(item) for key, item in value.items() if item is not None or not key.startswith("@")
        }
    if isinstance(value, list):
        return [_prepare_xml_value(item) for item in value]
    if value is None:
        return None
    escape_xml(value)  # Raises for characters that XML does not allow. xmltodict does the escaping.
    return str(to_text(value))


def _encode_text(value: Any, encoding: str) -> bytes:
    """Write `value` as text, with one line for each item of a list."""
    lines = map(to_text, ensure_list(value))
    return "\n".join(lines).encode(encoding)


def _encode_multipart(value: Any, encoding: str) -> tuple[EncodedBody, str]:
    boundary = uuid.uuid4().hex
    parts: list[bytes | FileReference] = []
    for name, field_value in _require_mapping(value).items():
        for item in ensure_list(field_value):
            descriptor = _to_part_descriptor(item)
            content = descriptor["content"]
            if content is None:
                continue
            headers = _encode_part_headers(name, descriptor)
            if not isinstance(content, (FileReference, bytes)):
                content = to_text(content).encode(encoding)
            parts += [f"--{boundary}\r\n".encode(), headers, content, b"\r\n"]
    parts.append(f"--{boundary}--\r\n".encode())

    upload = StreamingUpload(tuple(parts))
    content_type = f"multipart/form-data; boundary={boundary}"
    if any(isinstance(part, FileReference) for part in parts):
        return upload, content_type
    return bytes(upload), content_type


def _to_part_descriptor(item: Any) -> Mapping[str, Any]:
    """Return `item` as a mapping with `content`, and optionally `filename` and `type`."""
    if isinstance(item, Mapping) and "content" in item and item.keys() <= _PART_DESCRIPTOR_KEYS:
        return item
    return {"content": item}


def _encode_part_headers(name: str, descriptor: Mapping[str, Any]) -> bytes:
    content = descriptor["content"]
    filename = to_text(descriptor.get("filename"))
    if not filename and isinstance(content, FileReference):
        filename = content.path.name

    content_type = to_text(descriptor.get("type"))
    if not content_type and isinstance(content, (Mapping, list)):
        content_type = "application/json"
    if not content_type and filename:
        guessed_type, _ = mimetypes.guess_type(filename)
        content_type = guessed_type or "application/octet-stream"
    if not content_type.isprintable():
        raise TypeError("a part's `type` contains a line break or control character")

    headers = f"Content-Disposition: form-data; {format_multipart_header_param('name', name)}"
    if filename:
        headers += f"; {format_multipart_header_param('filename', filename)}"
    if content_type:
        headers += f"\r\nContent-Type: {content_type}"
    return f"{headers}\r\n\r\n".encode()


# The encoder and the media type of each `body_format` except `multipart`.
_ENCODERS: dict[str, tuple[Callable[[Any, str], bytes], str]] = {
    "json": (_encode_json, "application/json"),
    "jsonl": (_encode_jsonl, "application/x-ndjson"),
    "form": (_encode_form, "application/x-www-form-urlencoded"),
    "csv": (_encode_csv, "text/csv"),
    "xml": (_encode_xml, "application/xml"),
    "text": (_encode_text, "text/plain"),
    "binary": (_encode_text, "application/octet-stream"),
}

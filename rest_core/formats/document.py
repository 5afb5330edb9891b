"""A response body that is decompressed, decoded and parsed on demand, each at most once."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from rest_core.errors import FormatError
from rest_core.formats.body import MAX_IN_MEMORY_BYTES, SpooledBody
from rest_core.formats.charset import decode_utf8, get_declared_encoding, transcode_to_utf8
from rest_core.formats.decompression import is_compressed, iter_decompressed_files
from rest_core.formats.detection import DocumentFormat, detect_format
from rest_core.formats.limits import check_value_size
from rest_core.formats.options import DecodeOptions, LimitsConfig
from rest_core.formats.raw_json import JsonFragment
from rest_core.helpers.collections import ChunkedList
lazy from rest_core.formats.csv import CsvTable
lazy from rest_core.formats.json_lines import parse_json_lines
lazy from rest_core.formats.json_stream import StreamingJsonParser
lazy from rest_core.formats.xml_tree import XmlTree
lazy from rest_core.formats.xpath import match_to_value

# Parsed values take about ten times the memory of their text, so larger content is parsed incrementally.
STREAMING_THRESHOLD_BYTES = MAX_IN_MEMORY_BYTES


class Document:
    """The content of a response body. For a zip archive, the properties describe its first file.

    Attributes:
        body: The bytes as received, possibly compressed.
        filename: The name from `Content-Disposition`, the URL or the archive. It may be empty.
    """

    def __init__(
        self, body: SpooledBody, content_type: str, options: DecodeOptions, limits: LimitsConfig, filename: str = ""
    ) -> None:
        self.body = body
        self.content_type = content_type
        self.options = options
        self.limits = limits
        self.filename = filename

    def iter_files(self) -> Iterator[Document]:
        """Yield this document, then one document for each further file of its zip archive."""
        yield self
        if not self.has_more_files:
            return
        files = self._decompress_body()
        next(files)
        for filename, body in files:
            yield Document(body, self._decompressed_content_type, self.options, self.limits, filename)

    @property
    def has_more_files(self) -> bool:
        """Whether the body is a zip archive with more than one selected file."""
        _, _, has_more_files = self._first_file
        return has_more_files

    @cached_property
    def content(self) -> SpooledBody:
        """The body after decompression, conversion to UTF-8 and `replace`. It is unchanged for `format: binary`."""
        _, body, _ = self._first_file
        options = self.options
        if options.format == "binary":
            return body
        encoding = options.encoding or get_declared_encoding(body, self.content_type)
        content = transcode_to_utf8(body, encoding)
        if not options.replace:
            return content
        text = decode_utf8(content)
        for replacement in options.replace:
            text = re.sub(replacement.pattern, replacement.with_, text)
        return SpooledBody(text.encode(errors="surrogatepass"))

    @property
    def bounded_content(self) -> SpooledBody:
        """`content`, checked against `limits.line_length` for a caller that loads all of it into memory."""
        check_value_size(self.content.size, self.limits.line_length)
        return self.content

    @cached_property
    def is_large(self) -> bool:
        """Whether `data` may contain a `LazyList` or `LazyMapping` in place of a long array or object."""
        return self.content.size > STREAMING_THRESHOLD_BYTES

    @cached_property
    def format(self) -> DocumentFormat:
        """The detected format of `content`."""
        filename, body, _ = self._first_file
        content_type = self.content_type if body is self.body else self._decompressed_content_type
        return detect_format(self.content, content_type, filename, self.options)

    @cached_property
    def text(self) -> str:
        """`content` as a string."""
        return decode_utf8(self.bounded_content)

    @cached_property
    def data(self) -> Any:
        """`content` as JSON-compatible values: a string for text and HTML, and None for a binary or empty body."""
        document_format = self.format
        match document_format:
            case DocumentFormat.JSON if self.is_large:
                return StreamingJsonParser(self.content, self.limits).parse_skeleton()
            case DocumentFormat.JSON:
                return JsonFragment(self.content, self.limits.depth).parse(self.content.read())
            case DocumentFormat.JSONL:
                values = parse_json_lines(self.content, self.limits)
                return values if self.is_large else list(values)
            case DocumentFormat.XML:
                return self.xml_tree.to_dict()
            case DocumentFormat.CSV if self.is_large:
                return ChunkedList(self.csv_table.iter_chunks)
            case DocumentFormat.CSV:
                return list(self.csv_table)
            case DocumentFormat.TEXT | DocumentFormat.HTML:
                return self.bounded_content.read().decode(errors="replace")
            case _:
                return None

    def set_skeleton(self, data: Any) -> None:
        """Set `data` to a value that the caller has parsed and that contains lazy lists."""
        self.data = data
        self.is_large = True

    @cached_property
    def xml_tree(self) -> XmlTree:
        """`content` as an XML or HTML tree. Raises `FormatError` for JSON, CSV, binary and empty bodies."""
        if self.format not in (DocumentFormat.XML, DocumentFormat.HTML, DocumentFormat.TEXT):
            raise FormatError(
                f"XPath requires XML and the response is {self.format}; use a JSONPath, starting with `$.`"
            )
        is_html = self.format is DocumentFormat.HTML
        return XmlTree(self.content, self.limits, is_large=self.is_large, is_html=is_html)

    def evaluate_xpath(self, expression: str) -> list[Any]:
        """Return the JSON-compatible value of each match of `expression`."""
        if self.format is DocumentFormat.EMPTY:
            return []
        return [match_to_value(match) for match in self.xml_tree.find_all(expression)]

    @cached_property
    def csv_table(self) -> CsvTable:
        """`content` as a CSV table."""
        return CsvTable(self.content, self.options.csv, self.limits)

    @cached_property
    def _first_file(self) -> tuple[str, SpooledBody, bool]:
        """The name and the decompressed body of the first file, and whether another file follows."""
        if self.options.format == "binary" or not is_compressed(self.body):
            return self.filename, self.body, False
        files = self._decompress_body()
        filename, body = next(files, ("", SpooledBody()))
        has_more_files = next(files, None) is not None
        return filename, body, has_more_files

    def _decompress_body(self) -> Iterator[tuple[str, SpooledBody]]:
        return iter_decompressed_files(self.body, self.filename, self.options.zip_files, self.limits.reply_size)

    @property
    def _decompressed_content_type(self) -> str:
        """`content_type` without its media type if that only denotes zip or gzip. The charset still applies."""
        media_type, _, parameters = self.content_type.partition(";")
        if "zip" in media_type:
            media_type = ""
        return f"{media_type};{parameters}"

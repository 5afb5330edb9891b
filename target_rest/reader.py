"""Parsing of the target's input into Singer messages and chunks of records."""

import gzip
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

lazy import fsspec  # type: ignore[import-untyped]

from rest_core.errors import RestError
from rest_core.formats.json_boundaries import exceeds_depth
from rest_core.formats.options import LimitsConfig
from rest_core.helpers.json import Record, loads
lazy from rest_core.formats.arrow_files import iter_arrow_records

# Takes a maximum size, and returns the next bytes as soon as any are available, or no bytes at the end of the input.
type ReadFunction = Callable[[int], bytes]

READ_SIZE_BYTES = 256 * 1024

# The records of a batch file have no envelope, so one read can contain enough of them to exceed the memory budget.
_MAX_BATCH_FILE_CHUNK_RECORDS = 1000
_UTF8_BOM = b"\xef\xbb\xbf"

# Deleting these bytes from JSON leaves the punctuation, from which its depth and its parsed size are estimated.
_NON_PUNCTUATION_BYTES = bytes(set(range(256)) - set(b"[{,:.\n"))

# These estimates of memory use were measured on records of many shapes. A string is in memory twice, parsed and in a
# request, and one emoji makes Python use four bytes for every character of the string.
_ASCII_EXPANSION_FACTOR = 2.5
_UNICODE_EXPANSION_FACTOR = 7
_ARROW_EXPANSION_FACTOR = 10
_MEMORY_BYTES_PER_PUNCTUATION_BYTE = 60


class InputError(RestError):
    """A line of the input is invalid. The lines before it are valid, and are still delivered."""


class LineChunk(NamedTuple):
    """Consecutive complete lines of the input.

    Attributes:
        lines: The lines, without their newlines.
        first_line_number: The one-based number of the first line.
        memory_expansion_factor: The estimated bytes of memory that one byte of input takes after parsing.
    """

    lines: list[bytes]
    first_line_number: int
    memory_expansion_factor: float


class RecordChunk(NamedTuple):
    """Consecutive records of one stream.

    Attributes:
        stream_name: The stream that the records belong to.
        records: The records.
        estimated_bytes: The estimated memory use of all the records.
        line_numbers: For each record, the input line of its RECORD or BATCH message.
        last_line: The last RECORD message, or no bytes for the records of a BATCH message.
    """

    stream_name: str
    records: list[Record]
    estimated_bytes: float
    line_numbers: Sequence[int]
    last_line: bytes = b""


class InputMessage(NamedTuple):
    """A Singer message, with its type in upper case."""

    type: str
    fields: dict[str, Any]
    line_number: int

    def get_required_field(self, name: str, expected_type: Any) -> Any:
        """Return the value of a field.

        Raises:
            InputError: If the field is missing or is not an instance of `expected_type`.
        """
        if name not in self.fields or not isinstance(self.fields[name], expected_type):
            raise InputError(
                f"Invalid {self.type} message on line {self.line_number} of the input: `{name}` is missing or invalid"
            )
        return self.fields[name]


class _LimitViolation(NamedTuple):
    line_index: int
    description: str


def read_lines(read: ReadFunction, limits: LimitsConfig, source_name: str = "the input") -> Iterator[LineChunk]:
    """Yield the input as chunks of complete lines.

    Args:
        read: Reads the next bytes of the input.
        limits: The maximum length and nesting depth of a line.
        source_name: What error messages call the input.

    Raises:
        InputError: If a line exceeds `limits`. The lines before it are yielded first, and the rest of an overlong
            line is not read.
    """
    line_number = 1
    for block in _read_line_blocks(read, limits.line_length):
        if block is None:
            raise InputError(
                f"Limit exceeded: line {line_number} of {source_name} {_describe_length_violation(limits)}"
            )
        lines = block.split(b"\n")
        punctuation = block.translate(None, _NON_PUNCTUATION_BYTES)
        expansion_factor = _estimate_expansion_factor(block, punctuation)
        violation = _find_limit_violation(lines, punctuation, limits)
        if violation:
            yield LineChunk(lines[: violation.line_index], line_number, expansion_factor)
            line_number += violation.line_index
            raise InputError(f"Limit exceeded: line {line_number} of {source_name} {violation.description}")
        yield LineChunk(lines, line_number, expansion_factor)
        line_number += len(lines)


def read_messages(chunk: LineChunk, parse: Callable[[bytes], Any] = loads) -> Iterator[RecordChunk | InputMessage]:
    """Yield the messages in `chunk`, with consecutive RECORD messages of one stream merged into a `RecordChunk`.

    Args:
        chunk: The lines to parse.
        parse: Parses the JSON of one line.

    Raises:
        InputError: If a line is not a Singer message. The messages before it are yielded first.
    """
    stream_name = ""
    records: list[Record] = []
    start_index = 0
    for index, line in enumerate(chunk.lines):
        # Fast path for the common line: another record of the same stream.
        try:
            fields = parse(line)
            if fields["type"] == "RECORD" and fields["stream"] == stream_name and type(fields["record"]) is dict:
                records.append(fields["record"])
                continue
        except ValueError, LookupError, TypeError, RecursionError, RestError:
            fields = None  # `_parse_line` parses the line again and reports the error.

        if records:
            yield _build_record_chunk(chunk, stream_name, records, start_index)
        records = []
        start_index = index + 1

        line_number = chunk.first_line_number + index
        if fields is None:
            fields = _parse_line(line, line_number)
        if fields is None:
            continue
        message = _build_message(fields, line_number)
        if message.type == "RECORD":
            stream_name = message.get_required_field("stream", str)
            records = [message.get_required_field("record", dict)]
            start_index = index
        else:
            yield message
    if records:
        yield _build_record_chunk(chunk, stream_name, records, start_index)


def read_batch_files(message: InputMessage, limits: LimitsConfig) -> Iterator[RecordChunk]:
    """Yield the records of the files in the manifest of a BATCH message.

    Raises:
        InputError: If the message is invalid, a file cannot be read, or a required package is not installed.
    """
    stream_name = message.get_required_field("stream", str)
    encoding = message.get_required_field("encoding", dict)
    location = f"the BATCH message on line {message.line_number}"
    file_format = encoding.get("format")
    if file_format not in ("jsonl", "parquet", "arrow"):
        raise InputError(f"Unsupported format `{file_format}` in {location}; expected jsonl, parquet or arrow")
    for url in map(str, message.get_required_field("manifest", list)):
        try:
            for records, estimated_bytes in _read_batch_file(url, file_format, encoding.get("compression"), limits):
                for start in range(0, len(records), _MAX_BATCH_FILE_CHUNK_RECORDS):
                    chunk_records = records[start : start + _MAX_BATCH_FILE_CHUNK_RECORDS]
                    chunk_bytes = estimated_bytes * len(chunk_records) / len(records)
                    line_numbers = [message.line_number] * len(chunk_records)
                    yield RecordChunk(stream_name, chunk_records, chunk_bytes, line_numbers)
        except ImportError as error:
            raise InputError(
                f"Missing dependency: {location} requires a package that is not installed: {error}"
            ) from error
        except (OSError, EOFError, ValueError, zlib.error) as error:
            # The cause is suppressed because it may contain the credentials of a remote file system.
            raise InputError(f"Cannot read the batch file {url} from {location}: {error}") from None


def _read_line_blocks(read: ReadFunction, max_line_length: int) -> Iterator[bytes | None]:
    """Yield blocks that end at the end of a line. Yield None and stop if a line exceeds `max_line_length`."""
    partial_line: list[bytes] = []
    partial_length = 0
    while data := read(READ_SIZE_BYTES):
        block, newline, remainder = data.rpartition(b"\n")
        if newline:
            block = b"".join([*partial_line, block])
            partial_line = []
            partial_length = 0
            yield block
        partial_line.append(remainder)
        partial_length += len(remainder)
        if partial_length > max_line_length:
            yield None
            return
    last_line = b"".join(partial_line)
    partial_line.clear()  # Avoids a second copy of a long line in memory.
    yield last_line


def _estimate_expansion_factor(block: bytes, punctuation: bytes) -> float:
    """Estimate the memory per input byte: by length for long strings, and by punctuation for small values."""
    is_ascii = block.isascii() and b"\\u" not in block
    string_factor = _ASCII_EXPANSION_FACTOR if is_ascii else _UNICODE_EXPANSION_FACTOR
    punctuation_count = len(punctuation) + punctuation.count(b"{")  # An object counts twice.
    structure_factor = 1 + _MEMORY_BYTES_PER_PUNCTUATION_BYTE * punctuation_count / max(len(block), 1)
    return max(string_factor, structure_factor)


def _find_limit_violation(lines: list[bytes], punctuation: bytes, limits: LimitsConfig) -> _LimitViolation | None:
    # The number of opening brackets is an upper bound on the depth, and is much faster to compute.
    brackets_by_line = punctuation.translate(None, b",:.").split(b"\n")
    bracket_counts = list(map(len, brackets_by_line))
    if max(map(len, lines)) <= limits.line_length and max(bracket_counts) <= limits.depth:
        return None
    for index, line in enumerate(lines):
        if len(line) > limits.line_length:
            return _LimitViolation(index, _describe_length_violation(limits))
        if bracket_counts[index] > limits.depth and exceeds_depth(line, limits.depth):
            description = f"is nested more than {limits.depth} levels deep. Increase `limits.depth` if this is expected"
            return _LimitViolation(index, description)
    return None


def _describe_length_violation(limits: LimitsConfig) -> str:
    return f"is longer than {limits.line_length:,} bytes. Increase `limits.line_length` if this is expected"


def _parse_line(line: bytes, line_number: int, source_name: str = "the input") -> dict[str, Any] | None:
    """Return the JSON object on a line, or None if the line is blank. Errors never quote the line's data."""
    try:
        value = loads(line)
    except (ValueError, RecursionError, RestError) as error:
        if not line.removeprefix(_UTF8_BOM).strip():
            return None
        reason = "invalid UTF-8" if isinstance(error, UnicodeError) else getattr(error, "msg", error)
        raise InputError(
            f"Invalid or truncated JSON on line {line_number} of {source_name}: {reason}. "
            "Each line must contain one complete JSON object"
        ) from None
    if type(value) is not dict:
        raise InputError(f"Invalid input: line {line_number} of {source_name} is not a JSON object")
    return value


def _build_message(fields: dict[str, Any], line_number: int) -> InputMessage:
    if not isinstance(fields.get("type"), str):
        raise InputError(f"Invalid Singer message on line {line_number} of the input: `type` is missing or invalid")
    return InputMessage(fields["type"].upper(), fields, line_number)


def _build_record_chunk(chunk: LineChunk, stream_name: str, records: list[Record], start_index: int) -> RecordChunk:
    """Build the chunk of `records`, which were parsed from consecutive lines, beginning at `start_index`."""
    lines = chunk.lines[start_index : start_index + len(records)]
    input_bytes = sum(map(len, lines))
    first_line_number = chunk.first_line_number + start_index
    line_numbers = range(first_line_number, first_line_number + len(records))
    estimated_bytes = input_bytes * chunk.memory_expansion_factor
    return RecordChunk(stream_name, records, estimated_bytes, line_numbers, lines[-1])


def _read_batch_file(
    url: str, file_format: str, compression: str | None, limits: LimitsConfig
) -> Iterator[tuple[list[Record], float]]:
    """Yield lists of records, each with its estimated memory use in bytes."""
    with _open_batch_file(url) as file:
        if file_format != "jsonl":
            for records, arrow_bytes in iter_arrow_records(file, file_format, _MAX_BATCH_FILE_CHUNK_RECORDS):
                yield records, _ARROW_EXPANSION_FACTOR * arrow_bytes
        elif compression == "gzip":
            yield from _read_json_lines(gzip.GzipFile(fileobj=file).read, url, limits)
        else:
            yield from _read_json_lines(file.read, url, limits)


def _open_batch_file(url: str) -> IO[bytes]:
    if "://" in url and not url.startswith("file:"):
        remote_file: IO[bytes] = fsspec.open(url, "rb").open()
        return remote_file
    path = url.removeprefix("file:").removeprefix("//localhost").removeprefix("//")
    if not Path(path).exists():
        path = unquote(path)  # Some taps percent-encode the path, and others do not.
    return Path(path).open("rb")


def _read_json_lines(read: ReadFunction, url: str, limits: LimitsConfig) -> Iterator[tuple[list[Record], float]]:
    for chunk in read_lines(read, limits, url):
        numbered_lines = enumerate(chunk.lines, chunk.first_line_number)
        values = (_parse_line(line, line_number, url) for line_number, line in numbered_lines)
        records = [value for value in values if value is not None]
        yield records, sum(map(len, chunk.lines)) * chunk.memory_expansion_factor

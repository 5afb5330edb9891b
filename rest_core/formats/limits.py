"""Enforcement of `limits.depth` and `limits.line_length` while a body is parsed."""

from collections.abc import Callable, Iterator
from functools import partial

from rest_core.errors import LimitError


def build_depth_error(max_depth: int) -> LimitError:
    """Return the error for a body that is nested more than `max_depth` levels deep."""
    return LimitError(f"the response's nesting depth exceeds {max_depth}; increase `limits.depth` if this is expected")


def check_value_size(size: int, max_bytes: int) -> None:
    """Raise `LimitError` if a value exceeds `limits.line_length`. Like a line, a value must fit in memory."""
    if size > max_bytes:
        raise LimitError(
            f"a value in the response exceeds {max_bytes:,} bytes; increase `limits.line_length` if this is expected"
        )


def iter_bounded_lines[LineT: (bytes, str)](
    readline: Callable[[int], LineT], max_length: int, first_line_number: int = 1
) -> Iterator[LineT]:
    """Yield the lines that `readline` returns.

    Raises:
        LimitError: If a line is longer than `max_length`. The rest of that line is not read.
    """
    end_of_file = readline(0)  # An empty `bytes` or `str`.
    lines = iter(partial(readline, max_length + 1), end_of_file)
    for line_number, line in enumerate(lines, first_line_number):
        if len(line) > max_length:
            raise LimitError(
                f"line {line_number} exceeds {max_length:,} bytes; increase `limits.line_length` if this is expected"
            )
        yield line

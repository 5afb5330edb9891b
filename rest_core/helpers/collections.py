"""Lazy lists and mappings, which represent the parts of a large response that do not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, override


class LazyList(Sequence[Any]):
    """A read-only list that calls `read_items` again for each iteration."""

    def __init__(self, read_items: Callable[[], Iterable[Any]]) -> None:
        self._read_items = read_items

    @override
    def __iter__(self) -> Iterator[Any]:
        return iter(self._read_items())

    def __bool__(self) -> bool:
        return bool(self._head)

    @override
    def __len__(self) -> int:
        length, _ = self._length_and_tail
        return length

    @override
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(islice(self, *index.indices(len(self))))
        if index == 0:
            return self._head[0]
        if index == -1:
            _, tail = self._length_and_tail
            return tail[0]

        absolute_index = index + len(self) if index < 0 else index
        if absolute_index >= 0:
            for item in islice(self, absolute_index, absolute_index + 1):
                return item
        raise IndexError(index)

    @cached_property
    def _head(self) -> list[Any]:
        """A list of the first item, or an empty list."""
        return list(islice(self, 1))

    @cached_property
    def _length_and_tail(self) -> tuple[int, list[Any]]:
        """The item count, and a list of the last item if there is one. One pass computes both."""
        length = 0
        tail = []
        for item in self:
            length += 1
            tail = [item]
        return length, tail


class ChunkedList(LazyList):
    """A lazy list whose source already groups the items.

    Attributes:
        iter_chunks: Reads the items again, in non-empty chunks of bounded size.
    """

    def __init__(self, iter_chunks: Callable[[], Iterator[Iterable[Any]]]) -> None:
        super().__init__(lambda: chain.from_iterable(iter_chunks()))
        self.iter_chunks = iter_chunks


class LazyMapping(Mapping[str, Any]):
    """A read-only mapping that calls `read_items` again for each access.

    It represents a large object whose keys are data, such as IDs, so it is never empty.
    """

    def __init__(self, read_items: Callable[[], Iterable[tuple[str, Any]]]) -> None:
        self._read_items = read_items

    @override
    def items(self) -> Any:
        """Return an iterator of the key-value pairs."""
        return iter(self._read_items())

    @override
    def values(self) -> Any:
        """Return an iterator of the values."""
        return (value for _, value in self._read_items())

    @override
    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._read_items())

    def __bool__(self) -> bool:
        return True

    @override
    def __len__(self) -> int:
        return sum(1 for _ in self._read_items())

    @override
    def __getitem__(self, key: str) -> Any:
        # If the key is repeated, the last value wins, as in a parsed JSON object.
        matches = {name: value for name, value in self._read_items() if name == key}
        return matches[key]


LIST_TYPES = (list, LazyList)
MAPPING_TYPES = (dict, LazyMapping)


def materialize(value: Any) -> Any:
    """Return `value` with every nested lazy list or mapping loaded into memory."""
    if isinstance(value, LazyList):
        return list(iter(value))  # Without `iter`, `list` would call `len`, which costs an extra pass.
    if isinstance(value, LazyMapping):
        return dict(value.items())
    if isinstance(value, dict):
        return {key: materialize(item) for key, item in value.items()}
    if isinstance(value, list):
        return [materialize(item) for item in value]
    return value


def ensure_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, or else a list that contains it."""
    return value if isinstance(value, list) else [value]

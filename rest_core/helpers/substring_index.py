"""Finds which of many patterns may occur in a text, in a time that does not depend on the number of patterns."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from rest_core.helpers.patterns import compile_lazily

_WORD_PATTERN = compile_lazily("[A-Za-z0-9]+")
_MAX_ANCHOR_LENGTH = 8
# Up to this many anchors, one substring search for each is faster than enumerating the substrings of the text.
_MAX_SEARCHED_ANCHOR_COUNT = 200


def split_words(text: str) -> list[str]:
    """Return the runs of ASCII letters and digits in `text`."""
    return _WORD_PATTERN.findall(text)


class SubstringIndex[ItemT: Hashable]:
    """Maps short alphanumeric substrings, called anchors, to the items that cannot occur in a text without them."""

    def __init__(self) -> None:
        self._items_by_anchor: dict[str, set[ItemT]] = defaultdict(set)
        self._anchors_by_item: dict[ItemT, str] = {}
        self._anchor_lengths: set[int] = set()

    def add_item(self, item: ItemT, words: Sequence[str]) -> None:
        """Add an item whose every occurrence contains all of `words`, a result of `split_words`."""
        anchors = (anchor for word in words for anchor in _iter_substrings([word], min(len(word), _MAX_ANCHOR_LENGTH)))
        anchor = min(anchors, key=self._estimate_anchor_cost, default="")
        self._items_by_anchor[anchor].add(item)
        self._anchors_by_item[item] = anchor
        self._anchor_lengths.add(len(anchor))

    def remove_item(self, item: ItemT) -> None:
        """Remove an item that was added."""
        anchor = self._anchors_by_item.pop(item)
        self._items_by_anchor[anchor].remove(item)
        if not self._items_by_anchor[anchor]:
            del self._items_by_anchor[anchor]

    def find_candidates(self, text: str) -> list[ItemT]:
        """Return every item that occurs in `text`, and possibly a few that do not."""
        if len(self._items_by_anchor) <= _MAX_SEARCHED_ANCHOR_COUNT:
            anchors = set(filter(text.__contains__, self._items_by_anchor))
        else:
            words = {"", *split_words(text)}
            anchors = set()
            for length in self._anchor_lengths:
                anchors.update(filter(self._items_by_anchor.__contains__, _iter_substrings(words, length)))
        return [item for anchor in anchors for item in self._items_by_anchor[anchor]]

    def _estimate_anchor_cost(self, anchor: str) -> float:
        """Rank an anchor: it is better if few items share it, and if it is long and therefore rare."""
        return (len(self._items_by_anchor.get(anchor, ())) + 1) / len(anchor) ** 2


def _iter_substrings(words: Iterable[str], length: int) -> Iterator[str]:
    return (word[start : start + length] for word in words for start in range(len(word) - length + 1))

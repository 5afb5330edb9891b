"""Serialize partial records: dicts with only the fields that some step reads or changes.

The other fields remain in the validated JSON text at `SOURCE_KEY`. Every step therefore runs its ordinary code on a
small dict, and only the differences are written into the text.
"""

from collections.abc import Callable, Collection
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, contains, is_
from typing import Any

import msgspec
from msgspec import UNSET, Raw

from rest_core.helpers.json import SOURCE_KEY, RawRecord, Record, dumps_each
from rest_core.helpers.structs import define_struct

type CopyTypes = tuple[tuple[str, Any], ...]
"""Every field that the JSON text may have, with an annotation that preserves its value."""

type Sources = list[Any]
"""The `SourceRecord` of each record of a chunk, or None for a record that is not partial."""

_MAX_CACHED_DECODER_COUNT = 32
_QUOTE = ord('"')  # Only an empty object has none.


class SourceRecord(RawRecord, gc=False):
    """The origin of a partial record. Its `field_values` are `UNSET` for the fields that the text lacks."""

    copy_types: CopyTypes


def has_partial_records(records: list[Record]) -> bool:
    """Return whether any of the decoded `records` is partial."""
    return any(map(contains, records, repeat(SOURCE_KEY)))


def split_sources(records: list[Record]) -> tuple[list[Record], Sources]:
    """Return copies of `records` without `SOURCE_KEY`, and their sources."""
    copies = list(map(dict.copy, records))
    return copies, list(map(dict.pop, copies, repeat(SOURCE_KEY), repeat(None)))


def merge_sources(records: list[Record], sources: Sources | None, pruned_fields: Collection[str] = ()) -> list[Any]:
    """Reverse `split_sources` for one chunk, and serialize each partial record as `Raw`. `records` are modified.

    `pruned_fields` are the top-level fields from which a step removes nested fields. They are rewritten even if their
    decoded values are unchanged, because the text may have an earlier value under a duplicate key.
    """
    if sources is None:
        return records
    if set(map(type, sources)) == {SourceRecord}:
        return _serialize_records(records, sources, pruned_fields)

    partial_records = [record for record, source in zip(records, sources, strict=True) if source is not None]
    partial_sources = [source for source in sources if source is not None]
    serialized = iter(_serialize_records(partial_records, partial_sources, pruned_fields))
    return [record if source is None else next(serialized) for record, source in zip(records, sources, strict=True)]


def _serialize_records(records: list[Record], sources: list[SourceRecord], pruned_fields: Collection[str]) -> list[Raw]:
    source_columns = zip(*map(attrgetter("field_values"), sources), strict=True)
    replaced_names = []
    for name, old_values in zip(sources[0].field_indexes, source_columns, strict=False):
        if all(map(is_, old_values, repeat(UNSET))):
            continue
        new_values = map(dict.get, records, repeat(name), repeat(UNSET))
        if name not in pruned_fields and all(map(is_, old_values, new_values)):
            for record in records:
                record.pop(name, None)
        else:
            replaced_names.append(name)

    if replaced_names:
        return _join_objects(_copy_without_fields(sources, replaced_names), records)
    raw_items = list(map(attrgetter("raw_json"), sources))
    return _join_objects(list(map(bytes, raw_items)), records) if any(records) else raw_items


def _copy_without_fields(sources: list[SourceRecord], names: Collection[str]) -> list[bytes]:
    """Return the JSON text of each source without the fields in `names`."""
    decode = _compile_copy_decoder(tuple(field for field in sources[0].copy_types if field[0] not in names))
    # After `explode`, several records share a source.
    raw_items_by_id = dict(zip(map(id, sources), map(attrgetter("raw_json"), sources), strict=True))
    texts = dumps_each(list(map(decode, raw_items_by_id.values())))
    if len(texts) == len(sources):
        return texts
    texts_by_id = dict(zip(raw_items_by_id, texts, strict=True))
    return list(map(texts_by_id.__getitem__, map(id, sources)))


def _join_objects(texts: list[bytes], additions: list[Record]) -> list[Raw]:
    """Return each JSON object in `texts` with the fields of its addition, which has none of its keys."""
    if any(additions):
        texts = [
            text if not fields else b",".join((text[:-1], suffix[1:])) if _QUOTE in text else suffix
            for text, fields, suffix in zip(texts, additions, dumps_each(additions), strict=True)
        ]
    return list(map(Raw, texts))


@lru_cache(maxsize=_MAX_CACHED_DECODER_COUNT)
def _compile_copy_decoder(copy_types: CopyTypes) -> Callable[[Raw], Any]:
    struct_class = define_struct(dict(copy_types), default=UNSET, allow_unknown_fields=True)
    return msgspec.json.Decoder(struct_class, float_hook=Raw).decode

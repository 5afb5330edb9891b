"""Checksums that tell whether a record has changed. They are stored, so they must not change.

The same record can arrive as raw JSON in one run and decoded in the next, so its checksum covers a canonical
encoding. The upper half is the checksum of the raw JSON, if any, so that an identical record need not be decoded.
"""

from collections.abc import Callable, Sequence
from zlib import crc32

from rest_core.helpers.json import RawRecord, Record, decode_record
from rest_core.sync_store.keys import encode_contents, encode_raw_contents

_CONTENT_MASK = 2**32 - 1
_RAW_SHIFT = 32
_RAW_MASK = 2**31 - 1  # The result must fit in a signed 64-bit column.

type FieldSelector = Callable[[list[Record]], list[Record]]


def compute_checksums(
    records: Sequence[object], stored_checksums: Sequence[int | None], select_fields: FieldSelector
) -> list[int]:
    """Return the checksum of each record. It equals the stored one if, and only if, the content is the same.

    Args:
        records: Raw or decoded records. They are raw only if every field is selected.
        stored_checksums: The previous checksum of each record, if any.
        select_fields: Returns the part of each decoded record that is emitted.
    """
    raw_checksums = [crc32(record.raw_json) & _RAW_MASK if type(record) is RawRecord else 0 for record in records]
    checksums = [stored or 0 for stored in stored_checksums]
    indexes = [
        index
        for index, (raw_checksum, checksum) in enumerate(zip(raw_checksums, checksums, strict=True))
        if not raw_checksum or raw_checksum != checksum >> _RAW_SHIFT
    ]
    contents = _encode_records([records[index] for index in indexes], select_fields)
    for index, content_checksum in zip(indexes, map(crc32, contents), strict=True):
        if content_checksum != checksums[index] & _CONTENT_MASK:
            checksums[index] = raw_checksums[index] << _RAW_SHIFT | content_checksum
    return checksums


def _encode_records(records: list[object], select_fields: FieldSelector) -> list[bytes]:
    raw_items = [record.raw_json for record in records if type(record) is RawRecord]
    if len(raw_items) == len(records):
        return encode_raw_contents(raw_items)
    return encode_contents(select_fields(list(map(decode_record, records))))

"""Loads the values of a stream's `for_each` sources and combines them."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from rest_core.errors import RestError, format_suggestion
from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.helpers.text import to_text
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_value, find_variable_references, uses_variable
from tap_rest.config import TapConfig
from tap_rest.config.partitions import ForEachSourceConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.partitions.sql_staging import SqlStagingDatabase
lazy from rest_core.http.error_body import truncate_redacted
lazy from rest_core.sql import execute_query
lazy from tap_rest.partitions.date_range import expand_date_range
lazy from tap_rest.partitions.for_each_file import read_file_values
lazy from tap_rest.partitions.secrets import CredentialFinder

# A `for_each` value, and the key that identifies it in state and in its `_each_*` column.
type ValueKeyPair = tuple[Any, Any]

MAX_QUOTED_KEY_LENGTH = 60


class ForEachResolver:
    """Resolves the `for_each` setting of one stream. Values that are the same for every parent are loaded once.

    Attributes:
        key_fields: The key field of each `file` or `sql` source with several columns. It is stored in state.
    """

    def __init__(self, config: TapConfig, streams: list[StreamConfig], staging_database: SqlStagingDatabase) -> None:
        """Create the resolver for the first of `streams`. The others are its descendants, which inherit the values."""
        self.key_fields: dict[str, str] = {}
        self._config = config
        self._streams = streams
        self._stream = streams[0]
        self._credential_finders = {name: CredentialFinder(config, streams, name) for name in self._stream.for_each}
        self._staging_database = staging_database
        self._cached_pairs: dict[str, list[ValueKeyPair]] = {}

    def iter_combinations(self, template_context: TemplateContext) -> Iterator[tuple[Record, Record]]:
        """Load every source, then return an iterator over their Cartesian product.

        This is not a generator: the blocking I/O happens during the call, so
        that a worker thread can perform it.

        Returns:
            For each combination, its values and their keys, both by `for_each` name.

        Raises:
            RestError: A source cannot be loaded, or has a duplicate key.
        """
        sources = self._stream.for_each
        pairs_by_source = [self._get_pairs(name, source, template_context) for name, source in sources.items()]
        combinations = itertools.product(*pairs_by_source)
        return map(partial(_split_combination, list(sources)), combinations)

    def _get_pairs(
        self, name: str, source: ForEachSourceConfig, template_context: TemplateContext
    ) -> list[ValueKeyPair]:
        if name in self._cached_pairs:
            return self._cached_pairs[name]

        try:
            values = self._load_values(name, source, template_context)
            self._credential_finders[name].register_credentials(values, template_context)
            key_field = self._select_key_field(name, source, values)
            pairs = [(value, _get_key(value, key_field)) for value in values]
            _raise_if_duplicate_keys(pairs)
        except (RestError, OSError) as error:
            raise RestError(f"`for_each.{name}`: {error}") from None  # The cause may quote a secret value.

        if not _depends_on_parent(source):
            self._cached_pairs[name] = pairs
        return pairs

    def _load_values(self, name: str, source: ForEachSourceConfig, template_context: TemplateContext) -> list[Any]:
        if source.file:
            return read_file_values(source, self._get_used_fields(name, source), self._config.limits)
        if source.dates:
            return expand_date_range(source.dates, self._stream.timezone, template_context)
        if source.sql and source.url:
            return list(execute_query(source.sql, source.url, template_context))
        if source.sql:
            return self._staging_database.execute_query(source.sql, template_context)

        values = compile_value(source.values)(template_context)
        if values is None:
            return []
        if not isinstance(values, list):
            raise RestError("the value must be a list")
        return values

    def _get_used_fields(self, name: str, source: ForEachSourceConfig) -> set[str]:
        """Return the fields of the source's values that `key` or a template refers to."""
        templates = [self._config.headers, self._config.params]
        templates.extend(stream.templated_settings for stream in self._streams)
        paths = [reference.path for reference in find_variable_references(templates, "each")]
        used_fields = {str(path[1]) for path in paths if len(path) > 1 and path[0] == name}
        if source.key:
            used_fields.add(source.key)
        return used_fields

    def _select_key_field(self, name: str, source: ForEachSourceConfig, values: list[Any]) -> str | None:
        """Return the key field, or None for each value's own first field. Update `key_fields` for a table."""
        is_table = bool(source.file or source.sql) and bool(values) and isinstance(values[0], Mapping)
        if not is_table:
            return source.key

        key_field = source.key or self.key_fields.get(name) or next(iter(values[0]), None)
        if not source.key and not all(isinstance(value, Mapping) and key_field in value for value in values):
            if name not in self.key_fields:
                return None
            raise RestError(
                f"a row has no field `{key_field}`, which was the key in earlier runs. "
                "Set `key` to the field that identifies each row"
            )
        if key_field and (len(values[0]) > 1 or name in self.key_fields):
            self.key_fields[name] = key_field
        return key_field


def _depends_on_parent(source: ForEachSourceConfig) -> bool:
    templates = [source.values, source.sql]
    if source.dates:
        templates.append(source.dates.dump_user_config())
    return uses_variable(templates, "parent", "parents", "each")


def _split_combination(source_names: list[str], pairs: tuple[ValueKeyPair, ...]) -> tuple[Record, Record]:
    values, keys = zip(*pairs, strict=True)
    values_by_name = dict(zip(source_names, values, strict=True))
    keys_by_name = dict(zip(source_names, keys, strict=True))
    return values_by_name, keys_by_name


def _get_key(value: Any, key_field: str | None) -> Any:
    """Return the key of a value: a scalar itself, or an object's `key_field`, by default its first field."""
    if not isinstance(value, Mapping):
        return value
    if key_field is None:
        return next(iter(value.values()), None)
    if key_field not in value:
        raise RestError(f"a row has no `key` field `{key_field}`{format_suggestion(key_field, value)}")
    return value[key_field]


def _raise_if_duplicate_keys(pairs: list[ValueKeyPair]) -> None:
    key_hashes = set()
    for _, key in pairs:
        key_hash = compute_fingerprint(key)
        if key_hash in key_hashes:
            quoted_key = repr(truncate_redacted(to_text(key), MAX_QUOTED_KEY_LENGTH))
            raise RestError(
                f"duplicate key {quoted_key}. The `key` of each value (by default, its first field) must be unique."
            )
        key_hashes.add(key_hash)

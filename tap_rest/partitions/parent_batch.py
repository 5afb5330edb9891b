"""Combines the partitions of several parent records into one, for `parent_batch_size`."""

import re

from rest_core.errors import EmptyTemplateValueError, format_suggestion
from rest_core.helpers.json import Record
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import iter_templates
from tap_rest.config.stream import StreamConfig
from tap_rest.partitions.context import FOR_EACH_COLUMN_PREFIX, Partition

# Matches `parents | map(attribute='a.b')` without a `default` argument, and captures `a`.
_MAPPED_FIELD_PATTERN = re.compile(r"""\bparents\s*\|\s*map\(\s*attribute\s*=\s*['"]([^'".]+)[^'"]*['"]\s*\)""")


def validate_mapped_fields(stream: StreamConfig, parent_records: list[Record]) -> None:
    """Check that each field that the request maps over `parents` has a value in at least one of `parent_records`.

    `map` treats a misspelled field as null, and an API may ignore a filter such as `ids=,,`.

    Raises:
        EmptyTemplateValueError: A field has no value.
    """
    for template in iter_templates([stream.path, stream.params, stream.headers, stream.body]):
        for field_name in _MAPPED_FIELD_PATTERN.findall(template.source):
            if any(record.get(field_name) is not None for record in parent_records):
                continue
            suggestion = format_suggestion(field_name, parent_records[0].keys() - {field_name})
            raise EmptyTemplateValueError(
                f"`{field_name}` is null or missing in every parent record of a batch, so the request could match "
                f"other records. Skip such parent records with `where`, or add `default=none` to `map`{suggestion}",
                "path",
            )


def merge_parent_partitions(partitions: list[Partition]) -> Partition:
    """Return the partition of a batch, whose templates use `parents` instead of `parent`.

    Its context has a list in each `_parent_*` column, so that a record of the
    `<name>_errors` stream identifies every parent record of a failed batch.

    Args:
        partitions: The partitions of one or more parent records that have the same `for_each` values.
    """
    first_partition = partitions[0]
    parent_records = [partition.template_context["parent"] for partition in partitions]
    template_context: TemplateContext = {**first_partition.template_context, "parents": parent_records}
    del template_context["parent"]

    context = dict(first_partition.context)
    for column in context:
        if not column.startswith(FOR_EACH_COLUMN_PREFIX):
            context[column] = [partition.context[column] for partition in partitions]

    changed_records = [partition.changed_parent_record for partition in partitions]
    changed_parent_record = {"parents": changed_records} if any(changed_records) else None
    return first_partition._replace(
        template_context=template_context, context=context, changed_parent_record=changed_parent_record
    )

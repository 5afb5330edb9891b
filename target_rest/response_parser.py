"""Parsing of a batch response into one result for each record, using `batch.results` and `batch.failures`."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from rest_core.helpers.text import to_text
from rest_core.http.error_indicators import find_error_fields
from rest_core.http.errors import raise_if_html
from rest_core.response import Response
from rest_core.selectors import compile_selector
from rest_core.selectors.base import flatten_matches
from rest_core.templates.context import TemplateContext
from target_rest.config import BatchConfig, BatchMatchConfig
from target_rest.response_validation import BodyErrorFinder, may_have_item_errors, parse_body
from target_rest.write_request import WriteRequest
lazy from rest_core.http.error_body import find_error_message, is_nonempty, truncate_redacted


class ItemOutcome(StrEnum):
    """Whether the API applied one item of a batch."""

    DELIVERED = "delivered"
    REJECTED = "rejected"
    UNKNOWN = "unknown"


# Bound once, because these are used for every record.
DELIVERED = ItemOutcome.DELIVERED
REJECTED = ItemOutcome.REJECTED
UNKNOWN = ItemOutcome.UNKNOWN


class ItemResult(NamedTuple):
    """What a batch response reports about one record.

    Attributes:
        outcome: Whether the API applied the record.
        data: The part of the response that describes the record, if any.
        reason: Why the record was rejected, or why its outcome is unknown.
    """

    outcome: ItemOutcome
    data: Any = None
    reason: str = ""


class _JoinResult(NamedTuple):
    """The response items for each record index, and whether every response item was matched to a record."""

    items_by_index: dict[int, list[Any]]
    is_complete: bool


_DELIVERED_RESULT = ItemResult(DELIVERED)
_MISSING_RESULT = ItemResult(UNKNOWN, reason="`batch.results` has no result for this record; see `batch.match`")
_UNMATCHED_FAILURE_RESULT = ItemResult(
    UNKNOWN, reason="a failure matches no record, so it may refer to this one; see `batch.match`"
)
_UNLISTED_FAILURE_RESULT = ItemResult(
    UNKNOWN, reason="the body reports an error and `batch.failures` selected no failures"
)


def parse_item_results(write: WriteRequest, response: Response, batch_config: BatchConfig) -> list[ItemResult]:
    """Return one result for each record of `write`, in the same order.

    Raises:
        RequestError: If the body is an HTML page.
        RestError: If the body cannot be parsed or a selector cannot be evaluated.
    """
    if not response.rule_action:
        raise_if_html(response, "unknown")
    if batch_config.results:
        results = _parse_results(write, response, batch_config, batch_config.results)
    else:
        results = [_DELIVERED_RESULT] * len(write.records)
    if not batch_config.failures:
        return results

    failures = _select_items(batch_config.failures, write, response)
    if failures:
        return _apply_failures(results, failures, write, batch_config)
    if not batch_config.results and not response.rule_action and _has_unlisted_failure(write, response, failures):
        return [_UNLISTED_FAILURE_RESULT] * len(results)
    return results


def _select_items(selector: str, write: WriteRequest, response: Response) -> list[Any] | None:
    """Return the selected list, or None if the body is empty or the selector matches nothing."""
    if not response.body.size:
        return None
    return compile_selector(selector).select_items(response, write.template_context)


def _parse_results(
    write: WriteRequest, response: Response, batch_config: BatchConfig, selector: str
) -> list[ItemResult]:
    response_items = _select_items(selector, write, response) or []
    record_count = len(write.records)
    if not response_items and response.rule_action:
        return [_DELIVERED_RESULT] * record_count
    error_finder = None
    if not batch_config.error and may_have_item_errors(response_items):
        error_finder = BodyErrorFinder(write)
    if batch_config.match:
        items_by_index = _join_to_records(write, response_items, batch_config.match).items_by_index
        return [
            _classify_matched_items(write, index, items_by_index.get(index, ()), batch_config, error_finder)
            for index in range(record_count)
        ]
    if len(response_items) != record_count:
        # One missing result shifts all later results, and its position is unknown.
        reason = f"`batch.results` selected {len(response_items)} results for {record_count} items"
        return [ItemResult(UNKNOWN, reason=reason)] * record_count
    return [_classify_item(write, index, item, batch_config, error_finder) for index, item in enumerate(response_items)]


def _has_unlisted_failure(write: WriteRequest, response: Response, failures: list[Any] | None) -> bool:
    """Return whether the body has an error indicator although `batch.failures` selected no failure."""
    first_error = next(BodyErrorFinder(write).iter_body_errors(response), None)
    if first_error is None:
        return False
    if failures is None:
        return True  # The selector matched nothing, so it may be misspelled.
    # An empty list confirms that no item failed, unless the request failed as a whole and processed no item.
    return first_error.data is parse_body(response) and bool(find_error_fields(first_error.data))


def _apply_failures(
    results: list[ItemResult], failures: list[Any], write: WriteRequest, batch_config: BatchConfig
) -> list[ItemResult]:
    """Reject the records that `failures` identify. An unmatched failure can make the other outcomes unknown."""
    if not batch_config.match:
        return [_UNMATCHED_FAILURE_RESULT if result.outcome is DELIVERED else result for result in results]
    failures_by_index, is_complete = _join_to_records(write, failures, batch_config.match)
    if not is_complete and not batch_config.results:
        results = [_UNMATCHED_FAILURE_RESULT] * len(results)
    for index, record_failures in failures_by_index.items():
        errors = [_select_error(failure, write, batch_config) or failure for failure in record_failures]
        results[index] = ItemResult(REJECTED, record_failures[0], _format_error(errors))
    return results


def _classify_matched_items(
    write: WriteRequest,
    index: int,
    response_items: Sequence[Any],
    batch_config: BatchConfig,
    error_finder: BodyErrorFinder | None,
) -> ItemResult:
    """Return the first rejection among one record's response items, or else the first result."""
    results = [_classify_item(write, index, item, batch_config, error_finder) for item in response_items]
    for result in results:
        if result.outcome is REJECTED:
            return result
    return results[0] if results else _MISSING_RESULT


def _classify_item(
    write: WriteRequest, index: int, response_item: Any, batch_config: BatchConfig, error_finder: BodyErrorFinder | None
) -> ItemResult:
    """Classify a response item by `batch.error` or, if that is not set, by the default error indicators."""
    error = None
    if batch_config.error:
        error = _select_error(response_item, write, batch_config)
    elif response_item is False:
        error = "the result for this record is `false`"
    elif error_finder and (body_error := error_finder.find_item_error(response_item, index)):
        error = body_error.data
    if error:
        return ItemResult(REJECTED, response_item, _format_error(error))
    return ItemResult(DELIVERED, response_item)


def _select_error(response_item: Any, write: WriteRequest, batch_config: BatchConfig) -> Any:
    """Return the value that `batch.error` selects from a response item, or None if it is empty."""
    if not batch_config.error:
        return None
    template_context: TemplateContext = {**write.template_context, "result": response_item}
    matches = compile_selector(batch_config.error).find_matches_in_data(response_item, template_context)
    error = matches[0] if len(matches) == 1 else list(filter(is_nonempty, matches))
    if error is True:
        return response_item  # A flag has no details, so the error message quotes the whole item.
    if is_nonempty(error):
        return error
    return None


def _format_error(error: Any) -> str:
    return truncate_redacted(find_error_message(error) or to_text(error))


def _join_to_records(write: WriteRequest, response_items: list[Any], match_config: BatchMatchConfig) -> _JoinResult:
    """Match response items to records by the join keys that `batch.match` selects."""
    indexes_by_key = defaultdict[str, list[int]](list)
    if response_items:
        for index in range(len(write.records)):
            indexes_by_key[_select_record_key(write, index, match_config.item)].append(index)
    indexes_by_key.pop("", None)  # An empty or missing key identifies no record.

    items_by_index: dict[int, list[Any]] = {}
    is_complete = True
    for key, items in _group_by_result_key(write, response_items, match_config.result).items():
        indexes = indexes_by_key.get(key, [])
        if len(indexes) == 1:
            items_by_index.setdefault(indexes[0], []).extend(items)
        elif len(indexes) == len(items):
            # Records with the same key can be distinguished only by their order.
            for index, item in zip(indexes, items, strict=True):
                items_by_index[index] = [item]
        else:
            is_complete = False
    return _JoinResult(items_by_index, is_complete)


def _group_by_result_key(write: WriteRequest, response_items: list[Any], selector_source: str) -> dict[str, list[Any]]:
    """Group response items by their join keys. One item can have several keys."""
    selector = compile_selector(selector_source)
    items_by_key = defaultdict[str, list[Any]](list)
    for item in response_items:
        matches = selector.find_matches_in_data(item, {**write.template_context, "result": item})
        keys = flatten_matches(matches) or [None]
        for key in keys:
            items_by_key[to_text(key)].append(item)
    return items_by_key


def _select_record_key(write: WriteRequest, index: int, selector_source: str) -> str:
    """Return the join key of the record at `index`: from its request item, or else from the record itself."""
    if selector_source == "index":
        return str(index)
    selector = compile_selector(selector_source)
    record = write.records[index].data
    template_context: TemplateContext = {**write.template_context, "record": record}
    matches = selector.find_matches_in_data(write.items[index], template_context)
    if not matches:
        matches = selector.find_matches_in_data(record, template_context)
    return to_text(matches[0]) if matches else ""

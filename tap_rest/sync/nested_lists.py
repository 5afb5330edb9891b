"""Fails the streams that read a nested list of which a response has only a part."""

from rest_core.errors import RestError
from rest_core.response import RuleAction
from tap_rest.extract.page import Page
from tap_rest.pagination.nested_lists import find_truncated_list
from tap_rest.sync.runtime import StreamRuntime


def validate_nested_lists(stream: StreamRuntime, page: Page, *, is_page_continued: bool, is_later_page: bool) -> None:
    """Check `page` for `stream`, and for its child streams that read the same response.

    Raises:
        RestError: A list that `stream` itself reads is truncated. A child stream gets its error from `handle_error`.
    """
    if page.response.rule_action == RuleAction.OK:
        return
    for child in stream.children:
        if child.config.uses_parent_response and child.has_active_consumers:
            try:
                validate_nested_lists(child, page, is_page_continued=is_page_continued, is_later_page=is_later_page)
            except RestError as error:
                child.handle_error(error)

    config = stream.config
    if not config.explode and not config.records:
        return
    field_name = find_truncated_list(
        config,
        page,
        is_page_continued=is_page_continued,
        is_later_page=is_later_page,
        link=stream.context_columns.parent_link,
    )
    if field_name:
        raise RestError(
            f"Truncated nested list: {page.response}, and `{field_name}` shows that a list at "
            f"`{config.explode or config.records}` has more items. Request more items for each record, or read them "
            "with a child stream that has its own `path` and `pagination`. To accept the partial list, add an "
            "`on_reply` rule with `do: ok` to the stream that sends the request."
        )

"""Reads `incremental.token` from the pages of a window."""

from rest_core.selectors import compile_selector
from tap_rest.extract.page import Page
from tap_rest.state.store import strip_secret_params
from tap_rest.state.tracker import IncrementalTracker


def update_change_token(tracker: IncrementalTracker, selector_source: str, page: Page) -> None:
    """Keep the token of the latest page that has one, because a query may end with an empty page or a 404."""
    token = compile_selector(selector_source).select_first(page.response, page.template_context)
    if token not in (None, "", [], {}):
        tracker.next_token = strip_secret_params(token)

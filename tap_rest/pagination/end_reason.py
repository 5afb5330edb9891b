"""The reasons for which a query ends."""

from enum import StrEnum


class EndReason(StrEnum):
    """Why no further page was requested. Each value completes the sentence "The read ended because"."""

    NO_NEXT_PAGE = "the last response indicates no next page"
    EMPTY_PAGE = "the last page has no records"
    TOTAL_REACHED = "the total in the response was reached"
    HAS_MORE = "`pagination.has_more` is false"
    STOP_WHEN = "`pagination.stop_when` is true"
    STOP_VALUE = "the token equals `pagination.stop_value`"
    MAX_PAGES = "`pagination.max_pages` was reached, although the API has more pages"
    SINGLE_PAGE = "`pagination: none` reads one page"
    END_RULE = "the API responded to the next request with a status or a body that marks the end"
    REPEATED_PAGE = "the API repeated the previous page"

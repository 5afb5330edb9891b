"""Paginates OData collections by next link, and by `$skip` if the service truncates a response without one."""

from copy import replace
from dataclasses import dataclass, field
from typing import Any, override

from rest_core.errors import RestError
from rest_core.helpers.field_names import get_root_field
from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.helpers.urls import parse_query, remove_params, set_params
from rest_core.http.request import Request
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.odata.page import ODataPage
from tap_rest.output.response_files import IS_PROBE
from tap_rest.pagination.data_loss import is_significant_shortfall
from tap_rest.pagination.detection import parse_non_negative_integer
from tap_rest.pagination.paginators import PagePosition, PageResponse, Paginator, get_page

# Flags in the `page` template variable, which the `on_reply` rules in `tap_rest.odata.request` test.
ALLOW_CLIENT_ERROR = "allow_client_error"
"""A client error shows that the service does not support an option in the request, and is not a failure."""
ALLOW_SERVER_ERROR = "allow_server_error"
"""A 403 or 500 is not a failure either. A simpler probe follows, and fails if the error is real."""

_MAX_TRACKED_RECORDS = 100_000
_COUNT_OPTIONS = ("$count", "$inlinecount")
# The query options of each probe, in order of preference.
_PROBE_OPTION_SETS = ({"$skip", "$top", "$count"}, {"$skip"}, {"$count", "$top"})


@dataclass
class ServerPaginationCapabilities:
    """What is known about the service's pagination of one stream. All paginators of the stream share and update it.

    Attributes:
        version: The OData version.
        unsupported_operations: The query options that the metadata disables.
        total_order: An `$orderby` value without ties, or None if the service cannot sort that way.
        key_paths: The dotted paths of the entity type's key.
        supports_next_link: Whether any response has had a next link.
        supports_count: Whether a probe has returned a plausible total count.
        min_page_limit: A lower bound of the service's page size limit. A smaller response is not truncated.
        probe_options: The query options of each probe that the service has not rejected, in order of preference.
    """

    version: int
    unsupported_operations: set[str]
    total_order: str | None
    key_paths: list[str]
    supports_next_link: bool = False
    supports_count: bool = False
    min_page_limit: int = 0
    probe_options: list[set[str]] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        for option_set in _PROBE_OPTION_SETS:
            options = option_set - self.unsupported_operations
            detects_truncation = "$skip" in options or "$count" in options
            if detects_truncation and options not in self.probe_options:
                self.probe_options.append(options)

    @property
    def count_option(self) -> dict[str, Any]:
        """The query parameter that requests the total count."""
        if self.version == 4:
            return {"$count": "true"}
        return {"$inlinecount": "allpages"}


class ODataPaginator(Paginator):
    """Paginates one OData query. Its page tokens are URLs.

    It follows next links when the service sends them. A response without one may have been truncated silently, so:

    1. A probe request checks for a record after those received, and requests the total count.
    2. If there are more records, the query restarts with a total order, because `$skip` needs a stable order.
    3. The remaining pages are read by `$skip`. Records from the first response are not emitted again.
    """

    def __init__(self, stream: StreamConfig, capabilities: ServerPaginationCapabilities) -> None:
        super().__init__(stream)
        self._capabilities = capabilities
        self._primary_keys = stream.primary_keys
        self._has_user_limit = "$top" in stream.params
        self.allows_larger_total = self._has_user_limit

        self._active_probe: set[str] | None = None  # The options of the current request, if it is a probe.
        self._is_paging_by_skip = False
        self._is_restarting = False  # Whether the current request is the first one in the total order.
        self._query_url = ""  # The URL of the first response, without `$top` and the count option.
        self._received_count = 0  # In the current order, so it is also the next `$skip`.
        self._total_count: int | None = None

        self._identity_fields: list[str] = []
        self._first_record_id: str | None = None
        self._emitted_ids: set[str] = set()  # Of the records in the first response.
        self._duplicate_count = 0

    @override
    def build_page_variables(self, position: PagePosition) -> Record:
        is_probe = self._active_probe is not None
        has_simpler_probe = (
            self._active_probe is not None
            and self._active_probe > {"$skip"}
            and {"$skip"} in self._capabilities.probe_options
        )
        return super().build_page_variables(position) | {
            IS_PROBE: is_probe,
            ALLOW_CLIENT_ERROR: is_probe or self._is_restarting,
            ALLOW_SERVER_ERROR: has_simpler_probe,
        }

    @override
    def build_request(self, first_request: Request, position: PagePosition) -> Request:
        request = super().build_request(first_request, position)
        delta_token = first_request.template_context.get("token")
        delta_link = delta_token["link"] if isinstance(delta_token, dict) else None
        request.url_override = position.token or delta_link

        capabilities = self._capabilities
        if capabilities.supports_count and not capabilities.supports_next_link:
            # A count in the first response makes the probe unnecessary.
            return replace(request, params={**request.params, **capabilities.count_option})
        return request

    @override
    def filter_page(self, page: Page) -> Page:
        assert isinstance(page, ODataPage)
        if not self._identity_fields:
            self._identity_fields = self._find_identity_fields(page.first_record)

        if self._active_probe:
            page.discard_records()
        elif self._is_paging_by_skip:
            page.apply_filter(self._drop_emitted_records)
        elif page.is_collection and not self._capabilities.supports_next_link:
            page.apply_filter(self._track_emitted_records)
        return page

    @override
    def get_next(self, response: PageResponse) -> str | None:
        page = get_page(response)
        assert isinstance(page, ODataPage)
        if self._active_probe:
            return self._get_next_after_probe(page, self._active_probe)

        if self._is_restarting:
            self._is_restarting = False
            if page.is_error_response:  # The service rejects `$orderby`, so continue in its default order.
                self._capabilities.total_order = None
                return self._build_skip_url()
            self._received_count = 0
        self._received_count += page.record_count

        if next_link := page.get_link("nextLink"):
            self._capabilities.supports_next_link = True
            return next_link
        if self._is_paging_by_skip:
            return self._get_next_after_skip_page(page)
        return self._get_next_after_unlinked_page(page)

    def _get_next_after_unlinked_page(self, page: ODataPage) -> str | None:
        """Return the URL of a probe, unless `page` is known to be the last."""
        capabilities = self._capabilities
        is_end_of_links = self.count > 0 and capabilities.supports_next_link
        if is_end_of_links or not page.is_collection or not page.record_count:
            return None
        is_delta_query = page.get_link("deltaLink") or page.template_context.get("token")
        if is_delta_query:
            self.allows_larger_total = True  # The count includes changes that are not records, such as added links.
            return None

        self._query_url = remove_params(page.response.url, ("$top", *_COUNT_OPTIONS))
        initial_offset = parse_non_negative_integer(self._get_query_param("$skip")) or 0
        self._received_count += initial_offset
        self._first_record_id = self._compute_record_id(page.first_record)
        self._total_count = page.total_count

        if self._total_count is None:
            is_complete = capabilities.supports_next_link or page.record_count < capabilities.min_page_limit
        else:
            is_complete = self._total_count <= self._received_count
        if is_complete or self._has_user_limit:
            return None
        return self._start_probe()

    def _start_probe(self) -> str | None:
        """Return the URL of the preferred probe, or None if the service supports no probe."""
        if not self._capabilities.probe_options:
            self._raise_if_incomplete()
            return None

        self._active_probe = self._capabilities.probe_options[0]
        params: dict[str, Any] = {}
        if "$skip" in self._active_probe:
            params["$skip"] = self._received_count
        if "$top" in self._active_probe:
            params["$top"] = 1
        if "$count" in self._active_probe:
            params |= self._capabilities.count_option
        return set_params(self._query_url, params)

    def _get_next_after_probe(self, page: ODataPage, probe_options: set[str]) -> str | None:
        capabilities = self._capabilities
        self._active_probe = None
        if page.is_error_response:
            capabilities.probe_options = [options for options in capabilities.probe_options if options != probe_options]
            return self._start_probe()

        capabilities.min_page_limit = max(capabilities.min_page_limit, self._received_count)
        if page.total_count is not None:
            self._total_count = page.total_count
            capabilities.supports_count = page.total_count >= self._received_count

        # A service that ignores `$skip` returns the first record again.
        found_more_records = (
            "$skip" in probe_options
            and page.record_count > 0
            and self._compute_record_id(page.first_record) != self._first_record_id
        )
        if not found_more_records:
            self._raise_if_incomplete(tolerance=max(page.record_count - self._received_count, 0))
            return None

        self._is_paging_by_skip = True
        if capabilities.total_order in (None, self._get_query_param("$orderby")):
            return self._build_skip_url()
        self._is_restarting = True
        url_without_offset = remove_params(self._query_url, ["$skip"])
        return set_params(url_without_offset, {"$orderby": capabilities.total_order})

    def _get_next_after_skip_page(self, page: ODataPage) -> str | None:
        # So many duplicates show that the service ignores `$skip` and returns the same records in varying order.
        if self._duplicate_count > 2 * len(self._emitted_ids):
            self._received_count = len(self._emitted_ids)
            self._raise_if_incomplete()
            return None

        previous_total = self._total_count
        # A count below the number received is ignored, because some services count only the current page.
        if page.total_count is not None and (page.total_count >= self._received_count or not page.record_count):
            self._total_count = page.total_count

        if previous_total and self._total_count and self._total_count < previous_total:
            # Deletions shift unread records to before the offset, so rewind by this page and the number deleted.
            deleted_count = previous_total - self._total_count
            self._received_count = max(self._received_count - page.record_count - deleted_count, 0)
        elif not page.record_count:
            missing_count = (self._total_count or 0) - self._received_count
            if is_significant_shortfall(missing_count, self._total_count or 0):
                self._raise_if_incomplete()
            return None
        return self._build_skip_url()

    def _build_skip_url(self) -> str:
        capabilities = self._capabilities
        params: dict[str, Any] = {}
        if capabilities.total_order:
            params["$orderby"] = capabilities.total_order
        params["$skip"] = self._received_count
        if capabilities.supports_count:
            params |= capabilities.count_option
        return set_params(self._query_url, params)

    def _get_query_param(self, name: str) -> str | None:
        return dict(parse_query(self._query_url)).get(name)

    def _raise_if_incomplete(self, tolerance: int = 0) -> None:
        """Raise if the total count shows missing records. `tolerance` allows for changes during the sync."""
        if self._total_count is not None and self._total_count > self._received_count + tolerance:
            raise RestError(
                f"Truncated result: the service reports {self._total_count} records but returned "
                f"{self._received_count}, with no next link, and `$skip` does not return the others. Split the query "
                "with `odata.filter` and `for_each`, or with `incremental.window`. To accept the partial result, "
                "set `pagination: none`"
            )

    def _find_identity_fields(self, record: Record) -> list[str]:
        """Return the top-level fields of the first key that is complete in `record`.

        `odata.select` may omit the entity key, and `primary_keys` may name columns that are computed later.
        """
        for key_paths in (self._capabilities.key_paths, self._primary_keys):
            field_names = [get_root_field(path) for path in key_paths]
            if field_names and record.keys() >= set(field_names):
                return field_names
        return []

    def _compute_record_id(self, record: Record) -> str:
        if self._identity_fields:
            return repr([record.get(name) for name in self._identity_fields])
        return compute_fingerprint(record)

    def _track_emitted_records(self, records: list[Record]) -> list[Record]:
        is_deduplicated = self._identity_fields or self._capabilities.total_order
        if is_deduplicated and len(self._emitted_ids) < _MAX_TRACKED_RECORDS:
            self._emitted_ids.update(map(self._compute_record_id, records))
        return records

    def _drop_emitted_records(self, records: list[Record]) -> list[Record]:
        if not self._emitted_ids:
            return records
        new_records = [record for record in records if self._compute_record_id(record) not in self._emitted_ids]
        self._duplicate_count += len(records) - len(new_records)
        return new_records

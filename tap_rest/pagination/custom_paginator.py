"""The paginator for `pagination.type: custom`."""

from collections import defaultdict
from copy import replace
from typing import override

from rest_core.helpers.json import Record
from rest_core.http.request import Endpoint, Request
from tap_rest.config.pagination import CustomPaginationConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.paginators import PagePosition, PageResponse, Paginator, get_page
lazy from rest_core.sql import execute_query


class CustomPaginator(Paginator):
    """Computes the fields of `page` from `pagination.values` and `pagination.sql`. The token is a dict of them."""

    config: CustomPaginationConfig

    def __init__(self, stream: StreamConfig, next_page_endpoint: Endpoint) -> None:
        """Create a paginator that uses `next_page_endpoint` for every page after the first."""
        super().__init__(stream)
        self._next_page_endpoint = next_page_endpoint

    @override
    def get_next(self, response: PageResponse) -> Record | None:
        page = get_page(response)
        values = {name: self.select_token(source, page) for name, source in self.config.values.items()}
        if None in values.values():
            return None
        if not values and not page.record_count:
            return None
        if not self.config.sql:
            return values

        page_variables = page.template_context["page"] | values
        template_context = page.response.build_template_context({**page.template_context, "page": page_variables})
        rows = execute_query(self.config.sql, self.config.sql_url, template_context)
        first_row = next(rows, None)
        if not first_row or None in first_row.values():
            return None
        return values | first_row

    @override
    def build_page_variables(self, position: PagePosition) -> Record:
        variables = super().build_page_variables(position._replace(token=None)) | dict.fromkeys(self.config.values)
        if position.token:
            variables.update(position.token)
            return variables
        # On the first page the columns of `pagination.sql` are not known yet, so any name is null.
        return defaultdict(lambda: None, variables)

    @override
    def build_request(self, first_request: Request, position: PagePosition) -> Request:
        if position.token:
            first_request = replace(first_request, endpoint=self._next_page_endpoint)
        return super().build_request(first_request, position)

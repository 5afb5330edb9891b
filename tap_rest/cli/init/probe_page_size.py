"""Probes an endpoint for its page size parameter, and for the largest size that it honors."""

from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue
from tap_rest.cli.init.conventions import SIZE_PARAMS
from tap_rest.cli.init.probe import Probe, ProbePage

_PAGE_SIZES = (1000, 500, 250, 200, 100, 50, 25)


def find_size_param(probe: Probe, default_page_size: int) -> str | None:
    """Return the parameter with which the API returns exactly one record more than by default."""
    page_size = default_page_size + 1
    for param in SIZE_PARAMS:
        if len(probe.fetch_record_hashes({param: page_size})) == page_size:
            return param
    return None


def raise_page_size(probe: Probe, first_page: ProbePage, settings: CommentedConfig) -> CommentedConfig:
    """Return the verified pagination `settings` with the largest page size that the API honors on two pages.

    A size that the API reduces is never used, because page numbers may then skip records.
    """
    default_page_size = first_page.page.record_count
    larger_sizes = [size for size in _PAGE_SIZES if size > default_page_size]
    if not larger_sizes or not probe.with_settings(**settings).has_records(page_number=2):
        return settings
    size_param = find_size_param(probe, default_page_size)
    if size_param is None:
        return settings

    for size in larger_sizes:
        pagination = settings["pagination"].value | {"size": size, "size_param": size_param}
        sized_probe = probe.with_settings(**settings | {"pagination": pagination})
        page = sized_probe.try_fetch_page(1)
        if page is None or page.page.record_count != size:
            continue
        # A page without new records may be the end, but an error may be a result window that is smaller than two pages.
        pages = sized_probe.try_fetch_pages(max_pages=2)
        if pages and all(set(page.record_hashes).isdisjoint(later.record_hashes) for later in pages[1:]):
            comment = "Tried: the API paginates in this way, and honors this page size."
            return settings | {"pagination": CommentedValue(pagination, comment)}
    return settings

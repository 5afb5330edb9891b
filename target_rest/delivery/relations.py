"""Finds the parents of a stream from `lookup` and `after`, so that children are deleted before their parents."""

import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from rest_core.helpers.text import iter_strings
from target_rest.config import RouteConfig
from target_rest.globs import filter_streams

_LOOKUP_STREAM_PATTERN = re.compile(r"""\blookup\(\s*['"]([^'"]+)""")


def list_parent_patterns(route_configs: Sequence[RouteConfig]) -> list[str]:
    """Return the names or glob patterns of the streams that the routes of one stream refer to."""
    patterns = []
    for route_config in route_configs:
        settings = " ".join(iter_strings(route_config.dump_user_config()))
        patterns += _LOOKUP_STREAM_PATTERN.findall(settings)
        if not route_config.delete_missing:
            patterns += route_config.after
    return patterns


def sort_children_first(route_configs_by_stream: Mapping[str, Sequence[RouteConfig]]) -> list[str]:
    """Return the stream names in the order of their deletes, which is the reverse of that of their writes.

    The `after` setting of the route for deleted records applies as it is. A cycle keeps the given order.
    """
    sorter = TopologicalSorter[str]()
    for name, route_configs in route_configs_by_stream.items():
        sorter.add(name)
        other_names = [other_name for other_name in route_configs_by_stream if other_name != name]
        for route_config in route_configs:
            if route_config.delete_missing:
                sorter.add(name, *filter_streams(other_names, route_config.after))
        for parent_name in filter_streams(other_names, list_parent_patterns(route_configs)):
            sorter.add(parent_name, name)
    try:
        return list(sorter.static_order())
    except CycleError:
        return list(route_configs_by_stream)

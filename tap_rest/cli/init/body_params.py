"""Lets the probes, which vary query parameters, vary the fields of a request body instead."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue

_PAGINATION_PARAM_SETTINGS = ("param", "size_param")


@dataclass(frozen=True)
class BodyParams:
    """Maps the `params` of a probe to a body.

    Attributes:
        query_params: The real query parameters.
        parent_key: The key of the object in the body that has the fields, or an empty string for the body itself.
    """

    query_params: CommentedConfig
    parent_key: str = ""

    def move_params(self, stream: Mapping[str, Any]) -> CommentedConfig:
        """Return the settings of `stream` with its `params`, and those of its pagination, in the body."""
        fields = stream.get("params", {})
        body = stream["body"] | {self.parent_key: fields} if self.parent_key else fields
        settings = {**stream, "params": self.query_params, "body": body}
        if "pagination" in stream:
            settings["pagination"] = self._move_pagination(stream["pagination"])
        return settings

    def _move_pagination(self, pagination: Any) -> Any:
        if isinstance(pagination, CommentedValue):
            return replace(pagination, value=self._move_pagination(pagination.value))
        if not isinstance(pagination, dict):
            return pagination
        prefix = f"{self.parent_key}." if self.parent_key else ""
        names = {key: prefix + pagination[key] for key in _PAGINATION_PARAM_SETTINGS if key in pagination}
        return pagination | names | {"in": "body"} if names else pagination

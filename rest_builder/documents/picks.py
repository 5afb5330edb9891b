"""The settings that a click on a value in a response can set."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rest_builder.documents.edits import ConfigPath, Edit
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.urls import is_absolute_url
from rest_core.scaffold.placeholders import to_snake_case
from rest_core.templates.template import is_template

_SIMPLE_KEY_PATTERN = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_NEXT_PREFIX_PATTERN = re.compile(r"^(x-)?next[-_]?", re.IGNORECASE)
# The pagination settings that do not depend on the pagination type.
_COMMON_PAGINATION_KEYS = ("size", "size_param", "in", "has_more", "total", "total_pages", "max_pages")


@dataclass(frozen=True)
class Selection:
    """A value in a response.

    Attributes:
        path: The keys and indexes from the body to the value, or the name of a header.
        kind: `object`, `list`, `scalar` or `header`.
        text: The start of a scalar's text.
    """

    path: ConfigPath
    kind: str
    text: str = ""


@dataclass(frozen=True)
class Pick:
    """An action that is offered for a selection.

    Attributes:
        build_edits: Takes the user's answer to `prompt`, or an empty string if there is no prompt.
        prompt: The label of the one value that the response cannot provide.
        hint: Explains that value.
        is_answer_required: Whether an empty answer is invalid.
    """

    label: str
    build_edits: Callable[[str], list[Edit]]
    prompt: str = ""
    hint: str = ""
    default_answer: str = ""
    is_answer_required: bool = True


@dataclass(frozen=True)
class StreamPicker:
    """Offers the picks for one stream.

    Attributes:
        streams: The `streams` setting.
        record_path: The keys from the body to the stream's records, or None if they are unknown.
    """

    streams: list[Any]
    stream_index: int
    stream_name: str
    record_path: tuple[str, ...] | None

    def find_picks(self, selection: Selection) -> list[Pick]:
        """Return the actions that apply to `selection`."""
        if is_template(format_selector(selection.path)):  # A key in a response must not become a template.
            return []
        if selection.kind == "header":
            return [self._pick_next_page(selection, f"header:{selection.path[0]}")]

        picks = []
        field_path = self._get_field_path(selection.path)
        if field_path:
            picks += self._find_field_picks(selection, field_path)
        has_own_request = "path" in self._stream or "parent" not in self._stream
        if has_own_request and selection.kind == "scalar" and not field_path:
            picks.append(self._pick_next_page(selection, format_selector(selection.path)))
        if has_own_request and selection.kind != "scalar":
            edit = self._build_edit("records", format_selector(selection.path, index_text="*"))
            picks.append(Pick("Use as records", lambda _: [edit]))
        return picks

    @property
    def _stream(self) -> dict[str, Any]:
        stream: dict[str, Any] = self.streams[self.stream_index]
        return stream

    def _build_edit(self, key: str, value: Any) -> Edit:
        return Edit(("streams", self.stream_index, key), value)

    def _get_field_path(self, path: ConfigPath) -> ConfigPath:
        """Return the part of `path` that is inside a record, which is empty for a value outside the records."""
        if self.record_path is None:
            return ()
        remaining_keys = list(self.record_path)
        for offset, step in enumerate(path):
            if isinstance(step, int):
                continue
            if not remaining_keys:
                return path[offset:]
            if step != remaining_keys.pop(0):
                return ()
        return ()

    def _find_field_picks(self, selection: Selection, field_path: ConfigPath) -> list[Pick]:
        picks = []
        has_dotted_form = all(isinstance(step, str) and "." not in step for step in field_path)
        dotted_path = ".".join(map(str, field_path))
        if has_dotted_form and selection.kind == "scalar":
            picks += [self._pick_primary_key(dotted_path), self._pick_replication_key(dotted_path)]
        if has_dotted_form and selection.kind == "list":
            picks.append(self._pick_child_table(dotted_path))
        picks.append(self._pick_column(field_path))
        return picks

    def _pick_primary_key(self, dotted_path: str) -> Pick:
        keys = ensure_list(self._stream.get("primary_keys") or [])
        if dotted_path in keys:
            edit = self._build_edit("primary_keys", [key for key in keys if key != dotted_path])
            return Pick("Remove from primary key", lambda _: [edit])
        edit = self._build_edit("primary_keys", [*keys, dotted_path])
        return Pick("Add to primary key" if keys else "Use as primary key", lambda _: [edit])

    def _pick_replication_key(self, dotted_path: str) -> Pick:
        def build_edits(param_name: str) -> list[Edit]:
            edits = [self._build_edit("replication_key", dotted_path)]
            if param_name:
                edits.append(Edit(("streams", self.stream_index, "params", param_name), "{{ since }}"))
            return edits

        params = self._stream.get("params")
        params = params if isinstance(params, dict) else {}
        since_params = [name for name, value in params.items() if "since" in str(value)]
        return Pick(
            "Use as replication key",
            build_edits,
            prompt="Filter parameter",
            hint="The query parameter that returns only newer records, such as updated_since. Without one, each run "
            "reads every record and emits the newer ones.",
            default_answer=next(iter(since_params), ""),
            is_answer_required=False,
        )

    def _pick_child_table(self, dotted_path: str) -> Pick:
        def build_edits(name: str) -> list[Edit]:
            child = {"name": name, "parent": self.stream_name, "explode": dotted_path}
            return [Edit(("streams", len(self.streams)), child)]

        return Pick(
            "Add as child table",
            build_edits,
            prompt="Stream name",
            hint="Each item of the list becomes a record, with the key of its parent.",
            default_answer=to_snake_case(f"{self.stream_name}_{dotted_path}"),
        )

    def _pick_column(self, field_path: ConfigPath) -> Pick:
        return Pick(
            "Add as column",
            lambda name: [Edit(("streams", self.stream_index, "columns", name), format_selector(field_path))],
            prompt="Column name",
            hint="The value is copied to a top-level column.",
            default_answer=to_snake_case("_".join(map(str, field_path))),
        )

    def _pick_next_page(self, selection: Selection, selector: str) -> Pick:
        pagination = self._stream.get("pagination")
        common_settings = {}
        if isinstance(pagination, dict):
            common_settings = {key: value for key, value in pagination.items() if key in _COMMON_PAGINATION_KEYS}

        def build_edits(settings: dict[str, Any]) -> list[Edit]:
            return [self._build_edit("pagination", settings | common_settings)]

        if selector.lower() == "header:link":
            return Pick("Use as next-page link", lambda _: build_edits({"type": "link"}))
        if is_absolute_url(selection.text) or selection.text.startswith("/") or "?" in selection.text:
            return Pick("Use as next-page URL", lambda _: build_edits({"type": "next_url", "from": selector}))
        field_name = str(selection.path[-1]) if selection.path else ""
        param_name = _NEXT_PREFIX_PATTERN.sub("", field_name)
        return Pick(
            "Use as next-page token",
            lambda name: build_edits({"type": "cursor", "from": selector, "param": name}),
            prompt="Request parameter",
            hint="The parameter that sends the token to the API.",
            default_answer=param_name[:1].lower() + param_name[1:],
        )


def format_selector(path: ConfigPath, *, index_text: str = "") -> str:
    """Return the JSONPath of `path`. If `index_text` is given, it replaces every list index."""
    segments = ["$"]
    for step in path:
        if isinstance(step, int):
            segments.append(f"[{index_text or step}]")
        elif _SIMPLE_KEY_PATTERN.fullmatch(step):
            segments.append(f".{step}")
        else:
            escaped_key = step.replace("\\", "\\\\").replace("'", "\\'")
            segments.append(f"['{escaped_key}']")
    return "".join(segments)

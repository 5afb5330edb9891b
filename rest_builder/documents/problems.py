"""The validation errors of a config, each with the path of its setting."""

import re
from typing import Any, NamedTuple

from rest_builder.documents.edits import ConfigPath, format_path
from rest_builder.documents.plugins import Plugin
from rest_core.config.loader import validate_config
from rest_core.errors import RestError
from rest_core.helpers.masking import mask_text

_REPORT_TITLE = "Invalid config:"
_PROBLEM_PATTERN = re.compile(r"(?P<path>[a-z_]\w*(?:\[\d+\]|\.[^\s.:\[]+)*): (?P<message>.*)")
_STEP_PATTERN = re.compile(r"\[(\d+)\]|([^.\[]+)")
_LINE_NUMBER_PATTERN = re.compile(r"\bline (\d+)")


class Problem(NamedTuple):
    """One error. `path` is empty if the error concerns the whole file."""

    path: ConfigPath
    message: str

    @property
    def text(self) -> str:
        """The error as the commands print it."""
        return f"{format_path(self.path)}: {self.message}" if self.path else self.message

    @property
    def line_number(self) -> int | None:
        """The line that the message of a syntax error names."""
        match = _LINE_NUMBER_PATTERN.search(self.message)
        return int(match[1]) if match and not self.path else None

    def is_within(self, path: ConfigPath) -> bool:
        """Return whether the error concerns the setting at `path`, or a value inside it."""
        return self.path[: len(path)] == path


def find_problems(config: dict[str, Any], plugin: Plugin) -> list[Problem]:
    """Validate `config` as the plugin's command does, and return its errors."""
    try:
        validate_config(config, plugin.config_model)
    except RestError as error:
        lines = mask_text(str(error)).removeprefix(_REPORT_TITLE).strip().splitlines()
        return [_parse_problem(line.strip()) for line in lines]
    return []


def _parse_problem(line: str) -> Problem:
    match = _PROBLEM_PATTERN.fullmatch(line)
    if not match:
        return Problem((), line)
    path = tuple(int(index) if index else key for index, key in _STEP_PATTERN.findall(match["path"]))
    return Problem(path, match["message"])

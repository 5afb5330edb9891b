"""Converts the shell variables and the sample credentials of a curl command to templates."""

import re

from rest_core.scaffold.curl.words import VARIABLE_DELIMITER
from rest_core.scaffold.placeholders import build_env_template
from rest_core.scaffold.yaml_writer import join_templates

# What documentation writes in place of a credential, or a variable of cmd.exe.
_SAMPLE_CREDENTIAL_PATTERN = re.compile(r"<([\w -]+)>|\{\{? *([\w-]+) *\}\}?|\b(YOUR[_-][A-Z_-]+)|\B%([A-Z_]{3,})%\B")


def is_sample_credential(text: str) -> bool:
    """Return whether all of `text` is a sample value, such as `<YOUR-TOKEN>`."""
    return _SAMPLE_CREDENTIAL_PATTERN.fullmatch(text) is not None


def convert_variables(text: str, *, is_credential: bool) -> str:
    """Return `text`, or a `RawTemplate` if it has a shell variable, or is a credential with a sample value."""
    if is_credential:
        text = _SAMPLE_CREDENTIAL_PATTERN.sub(_mark_as_variable, text)
    if VARIABLE_DELIMITER not in text:
        return text
    parts = text.split(VARIABLE_DELIMITER)
    return join_templates(build_env_template(part) if index % 2 else part for index, part in enumerate(parts))


def _mark_as_variable(match: re.Match[str]) -> str:
    name = re.sub("^your[ _-]", "", match[match.lastindex or 0], flags=re.IGNORECASE)
    return VARIABLE_DELIMITER + name + VARIABLE_DELIMITER

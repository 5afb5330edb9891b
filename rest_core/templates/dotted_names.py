"""Parse the most common templates, such as `/orders/{{ parent.id }}`, without importing Jinja."""

from rest_core.helpers.patterns import compile_lazily
from rest_core.templates.context import TemplateContext, VariableReference

_DOTTED_NAME_PATTERN = compile_lazily(r"\{\{ *([a-z]+(?:\.[A-Za-z_][A-Za-z0-9_]*)*) *\}\}")
# Jinja may read a brace as syntax, and it has rules for line breaks.
_SPECIAL_CHARACTERS = frozenset("{\r\n")
# Any other name may be a Jinja keyword or global, as `uuid` is.
_VARIABLE_NAMES = TemplateContext.__optional_keys__ - {"uuid"}


def parse_dotted_names(source: str) -> list[str | VariableReference] | None:
    """Split `source` into literal text and references, or return None if it needs Jinja's parser."""
    segments: list[str | VariableReference] = []
    for index, part in enumerate(_DOTTED_NAME_PATTERN.split(source)):
        is_name = index % 2 == 1
        if is_name:
            root, *path = part.split(".")
            if root not in _VARIABLE_NAMES:
                return None
            segments.append(VariableReference(root, tuple(path)))
        elif not _SPECIAL_CHARACTERS.isdisjoint(part):
            return None
        elif part:
            segments.append(part)
    return segments

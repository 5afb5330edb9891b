"""Parses the IETF `RateLimit` response header (draft-ietf-httpapi-ratelimit-headers). Does no I/O."""

import re
from typing import NamedTuple

from rest_core.helpers.patterns import compile_lazily

_QUOTED_STRING_PATTERN = compile_lazily(r'"(?:[^"\\]|\\.)*+"?')
_SECONDS_PATTERN = compile_lazily(r"\d{1,9}(?:\.\d{1,9})?", re.ASCII)


class RateLimitPolicy(NamedTuple):
    """An exhausted quota policy. `reset_seconds` is None if the header does not say when its quota is restored."""

    reset_seconds: float | None


def find_exhausted_policies(header_value: str) -> list[RateLimitPolicy]:
    """Return each policy of a `RateLimit` header that has no quota left.

    The header is a list of policies whose parameters can be in any order, such as `"burst";r=0;t=5, "day";t=900;r=9`.
    Early drafts describe a single policy as a dictionary: `limit=10, remaining=0, reset=5`.
    """
    unquoted_value = _QUOTED_STRING_PATTERN.sub("", header_value)  # A policy name may contain any delimiter.
    members = unquoted_value.split(",")

    quotas = []
    for member in members:
        parameters = _parse_pairs(member.split(";"))
        quotas.append((parameters.get("r"), parameters.get("t")))
    dictionary = _parse_pairs(re.split("[,;]", unquoted_value))
    quotas.append((dictionary.get("remaining"), dictionary.get("reset")))

    return [RateLimitPolicy(reset_seconds) for remaining, reset_seconds in quotas if remaining == 0]


def _parse_pairs(pairs: list[str]) -> dict[str, float]:
    """Return the `name=value` pairs whose value is a non-negative number, by lowercase name."""
    numbers = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if _SECONDS_PATTERN.fullmatch(value.strip()):
            numbers[name.strip().lower()] = float(value)
    return numbers

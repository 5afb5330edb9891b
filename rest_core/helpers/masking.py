"""Mask secrets in output, including their escaped, hex and base64 encodings.

Logs mask every value that may be secret. Data files and columns must keep ordinary values, so only credentials are
removed from them: the secrets that were not registered with `is_inferred`.
"""

import base64
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.substring_index import SubstringIndex, split_words
from rest_core.helpers.text import to_text

type _Span = tuple[int, int]
# The category of a dynamic secret or None for a static one, and whether the secret is inferred.
type _SecretGroup = tuple[str | None, bool]

MASK = "***"
MIN_SUBSTRING_MATCH_LENGTH = 6  # A shorter secret is masked only where it is a complete word.
_MAX_DYNAMIC_SECRETS_PER_CATEGORY = 256  # Bounds memory use if every request has a new signature.
_STATIC_CREDENTIALS: _SecretGroup = (None, False)
_GRANTED_CREDENTIALS: _SecretGroup = ("grant", False)

_CREDENTIAL_NAME_PATTERN = compile_lazily(
    r"authoriz(?!ed)|(?<!www-)(?<!proxy-)authentica(?!ted)|secret|passw|passphrase|credential|signature|assertion|"
    r"cookie|(access|refresh|auth|api)[-_]?token$|(^|[-_.])(auth|pwd|pass|jwt|sig|hmac)$|^(x-)?(key|sid)$|"
    r"(api|access|private|subscription|app|application|license|client|auth|consumer|master|functions)[-_]?key",
    re.IGNORECASE,
)
# A token or session is a credential, unless its name also refers to pagination.
_TOKEN_NAME_PATTERN = compile_lazily(r"token$|session", re.IGNORECASE)
_PAGINATION_NAME_PATTERN = compile_lazily(
    r"page|paging|pagination|next|skip|delta|sync|continuation|cursor", re.IGNORECASE
)
# Names such as `authorization_status` and `credential_id` describe a credential. A `secret_id` is one.
_ATTRIBUTE_NAME_PATTERN = compile_lazily(r"(id|name|type|status|state|date)s?$", re.IGNORECASE)
_CREDENTIAL_ID_PATTERN = compile_lazily(r"secret[-_]?id$|^(x-)?sid$", re.IGNORECASE)
# `WEATHER_KEY` and `TOKEN_EU` are credentials, but `PROJECT_KEY` is an identifier.
_CREDENTIAL_VARIABLE_PATTERN = compile_lazily(r"(^|_)(key|token|pat|pw)(_|\d*$)", re.IGNORECASE)
_IDENTIFIER_VARIABLE_PATTERN = compile_lazily(
    r"(project|space|board|team|repo|issue|partition|sort|sheet|table)_key", re.IGNORECASE
)
_QUERY_PARAM_PATTERN = compile_lazily(r"(?P<separator>[?&])(?P<name>[\w.$-]{1,64})=[^&\s\"'<>]+")
_URL_PASSWORD_PATTERN = compile_lazily(r"(://[^/\s:@]{0,256}:)[^/\s]{1,1024}@")

# Regular expression fragments. A word also starts after an escape such as `%20` or `\n`.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"
_WORD_END = r"(?![A-Za-z0-9])"
_BASE64_SYMBOL = r"(?:[-+_]|\\?/|%2[BbFf])"  # `+` or `/` in either alphabet, or escaped for JSON or a URL.
_BASE64_PADDING = "(?:[A-Za-z0-9]=+)?"

_NAMED_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", " ": "+"}
_SURROGATE_ESCAPE_BASE = 0xDC00


def register_secret(value: object, *, is_dynamic: bool = False, category: str = "", is_inferred: bool = False) -> None:
    """Mask a value in all later output.

    Args:
        value: The secret, or mappings and lists of secrets.
        is_dynamic: Whether the value was obtained during the run. Only the most recent dynamic secrets are
            retained. Short ones are ignored: they are flags and counts, and masking them would garble messages.
        category: Dynamic secrets are evicted by category, so that many signatures cannot evict a token.
        is_inferred: Whether the value may be ordinary data, such as an environment variable or a username.
    """
    if isinstance(value, (Mapping, list, tuple)):
        items = value.values() if isinstance(value, Mapping) else value
        for item in items:
            register_secret(item, is_dynamic=is_dynamic, category=category, is_inferred=is_inferred)
        return
    if isinstance(value, (bool, bytes)):
        return

    secret = to_text(value).strip()
    min_length = MIN_SUBSTRING_MATCH_LENGTH if is_dynamic else 1
    if len(secret) >= min_length:
        _registry.add_secret(secret, (category if is_dynamic else None, is_inferred))


def clear_secrets() -> None:
    """Unregister all secrets, before the same process loads another config."""
    _registry.clear()


@lru_cache(maxsize=1024)
def is_credential_name(name: str) -> bool:
    """Return whether the name of a header, parameter or field indicates that its value is a credential."""
    if _CREDENTIAL_NAME_PATTERN.search(name):
        return True
    return bool(_TOKEN_NAME_PATTERN.search(name)) and not _PAGINATION_NAME_PATTERN.search(name)


def is_credential_field_name(name: str) -> bool:
    """Return whether a parameter or body field is likely enough to be a credential that its value is not data.

    This is stricter than `is_credential_name`. Outside the headers, a session is more often an entity.
    """
    is_entity_name = "session" in name.lower() and "token" not in name.lower()
    is_attribute_name = _ATTRIBUTE_NAME_PATTERN.search(name) and not _CREDENTIAL_ID_PATTERN.search(name)
    return is_credential_name(name) and not is_entity_name and not is_attribute_name


def is_credential_variable_name(name: str) -> bool:
    """Return whether the name of an environment variable indicates that its value is a credential."""
    if is_credential_name(name):
        return True
    return bool(_CREDENTIAL_VARIABLE_PATTERN.search(name)) and not _IDENTIFIER_VARIABLE_PATTERN.search(name)


def mask_registered_secrets(text: str) -> str:
    """Mask only the registered secrets, so that data such as a presigned URL from the API remains usable."""
    return _replace_spans(text, _registry.find_spans(text))


def mask_credentials(text: str) -> str:
    """Mask the registered secrets that are not inferred."""
    return _replace_spans(text, _registry.find_spans(text, _is_credential_group))


def hash_credentials(value: Any) -> Any:
    """Replace each configured credential and granted token in a nested value with its hash, which can be a key.

    A short credential, a cookie or a signature is kept, because it is too likely to equal other data.
    """
    text = value if isinstance(value, str) else repr(value)  # One search suffices for a list without a credential.
    all_spans = _registry.find_spans(text, (_STATIC_CREDENTIALS, _GRANTED_CREDENTIALS).__contains__)
    spans = [(start, end) for start, end in all_spans if end - start >= MIN_SUBSTRING_MATCH_LENGTH]
    if not spans:
        return value
    if isinstance(value, dict):
        return {name: hash_credentials(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(hash_credentials, value))
    is_credential_number = type(value) is int and (0, len(text)) in spans
    if isinstance(value, str) or is_credential_number:
        return _replace_spans(text, spans, compute_fingerprint)
    return value


def mask_text(text: str) -> str:
    """Mask registered secrets, credential query parameters and URL passwords."""
    return _mask_url_credentials(mask_registered_secrets(text))


def contains_secret(text: str) -> bool:
    """Return whether masking would change `text`."""
    return mask_text(text) != text


def contains_credential(text: str) -> bool:
    """Return whether `text` contains a secret that is not inferred, or a URL with a credential."""
    return _mask_url_credentials(mask_credentials(text)) != text


def mask_values(value: Any, mask: Callable[[str], str] = mask_text) -> Any:
    """Return a copy of a nested value in which `mask` is applied to the keys, strings and numbers."""
    if isinstance(value, Mapping):
        return {mask_values(key, mask): mask_values(item, mask) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [mask_values(item, mask) for item in value]
    if isinstance(value, str):
        return mask(value)
    if type(value) in (int, Decimal):
        digits = to_text(value)
        if len(digits) >= MIN_SUBSTRING_MATCH_LENGTH and mask(digits) != digits:
            return MASK
    return value


def mask_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Mask the entire value of each credential header, and the secrets in the other headers."""
    return {name: MASK if is_credential_name(name) else mask_text(to_text(value)) for name, value in headers.items()}


def format_masked_headers(headers: Mapping[str, str]) -> list[str]:
    """Return a `Name: value` line for each header, with secrets masked in both the name and the value."""
    return [f"{mask_text(name)}: {value}" for name, value in mask_headers(headers).items()]


class _VariantMatcher:
    """Finds one variant of a secret: the secret itself, or one of its hex and base64 encodings.

    Attributes:
        words: The alphanumeric substrings of the variant, which no escaping changes.
        group: The group of the secret.
    """

    def __init__(self, variant: str, group: _SecretGroup, *, is_encoded: bool) -> None:
        self.group = group
        self.words = split_words(variant)
        self._variant = variant
        self._is_encoded = is_encoded

    def find_spans(self, text: str) -> list[_Span]:
        """Return the span of each occurrence in `text`."""
        if not all(map(text.__contains__, self.words)):  # The pattern is slow to compile and to run.
            return []
        return [match.span() for match in self._pattern.finditer(text)]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        if self._is_encoded:
            return re.compile(re.sub("[+/]", lambda _: _BASE64_SYMBOL, self._variant) + _BASE64_PADDING)
        pattern = "".join(map(_build_character_pattern, self._variant))
        if len(self._variant) < MIN_SUBSTRING_MATCH_LENGTH:
            return re.compile(_WORD_START + pattern + _WORD_END)
        return re.compile(pattern)


class _SecretRegistry:
    """The secrets of the process. A secret is indexed by the next search, since most runs never search for one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        with self._lock:
            # The most recently used secret is last.
            self._matchers_by_group: dict[_SecretGroup, dict[str, list[_VariantMatcher]]] = defaultdict(dict)
            self._unindexed_secrets: set[tuple[_SecretGroup, str]] = set()
            self._index = SubstringIndex[_VariantMatcher]()

    def add_secret(self, secret: str, group: _SecretGroup) -> None:
        with self._lock:
            if secret in self._matchers_by_group[_STATIC_CREDENTIALS]:
                return
            matchers = self._matchers_by_group[group]
            if secret not in matchers:
                self._unindexed_secrets.add((group, secret))
            matchers[secret] = matchers.pop(secret, [])  # Mark it as the most recently used.
            category, _ = group
            if category is not None and len(matchers) > _MAX_DYNAMIC_SECRETS_PER_CATEGORY:
                oldest_secret = next(iter(matchers))
                self._unindexed_secrets.discard((group, oldest_secret))
                for matcher in matchers.pop(oldest_secret):
                    self._index.remove_item(matcher)

    def find_spans(self, text: str, is_included: Callable[[_SecretGroup], bool] | None = None) -> list[_Span]:
        """Return the sorted spans of the secrets in `text`: all, or those whose group satisfies `is_included`."""
        with self._lock:
            while self._unindexed_secrets:
                group, secret = self._unindexed_secrets.pop()
                matchers = _create_matchers(secret, group)
                self._matchers_by_group[group][secret] = matchers
                for matcher in matchers:
                    self._index.add_item(matcher, matcher.words)
            candidates = self._index.find_candidates(text)
        if is_included:
            candidates = [matcher for matcher in candidates if is_included(matcher.group)]
        return sorted(span for matcher in candidates for span in matcher.find_spans(text))


_registry = _SecretRegistry()


def _is_credential_group(group: _SecretGroup) -> bool:
    _, is_inferred = group
    return not is_inferred


def _create_matchers(secret: str, group: _SecretGroup) -> list[_VariantMatcher]:
    matchers = [_VariantMatcher(secret, group, is_encoded=False)]
    if len(secret) >= MIN_SUBSTRING_MATCH_LENGTH:
        data = secret.encode(errors="replace")
        encodings = {data.hex(), data.hex().upper(), *_encode_base64_alignments(data)}
        matchers += [_VariantMatcher(encoding, group, is_encoded=True) for encoding in encodings]
    return matchers


def _replace_spans(text: str, spans: list[_Span], replace: Callable[[str], str] = lambda _: MASK) -> str:
    """Replace sorted spans. Overlapping spans are merged, so that no part of either secret remains."""
    merged_spans: list[_Span] = []
    for start, end in spans:
        if merged_spans and start < merged_spans[-1][1]:
            merged_start, merged_end = merged_spans[-1]
            merged_spans[-1] = (merged_start, max(merged_end, end))
        else:
            merged_spans.append((start, end))

    parts = []
    offset = 0
    for start, end in merged_spans:
        parts += [text[offset:start], replace(text[start:end])]
        offset = end
    parts.append(text[offset:])
    return "".join(parts)


def _mask_url_credentials(text: str) -> str:
    masked = _QUERY_PARAM_PATTERN.sub(_mask_query_param, text)
    return _URL_PASSWORD_PATTERN.sub(rf"\1{MASK}@", masked)


def _mask_query_param(match: re.Match[str]) -> str:
    if is_credential_name(match["name"]):
        return f"{match['separator']}{match['name']}={MASK}"
    return match[0]


def _encode_base64_alignments(data: bytes) -> Iterator[str]:
    """Yield the base64 of `data` for each of the three byte alignments that it can have in a longer message.

    The characters at each end that also depend on the adjacent bytes are omitted.
    """
    for byte_offset, start in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(byte_offset) + data).decode()
        end = (byte_offset + len(data)) * 4 // 3
        yield encoded[start:end]


def _build_character_pattern(character: str) -> str:
    """Return a pattern for a character, either literal or escaped for a URL, JSON, Python or XML.

    Each character has its own alternatives, because encoders differ in which characters they escape.
    """
    if character.isascii() and character.isalnum():
        return character

    code_point = ord(character)
    utf8_bytes = character.encode(errors="replace")
    utf16_units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    alternatives = [
        "".join(f"%(?:25)*{byte:02x}" for byte in utf8_bytes),
        "".join(rf"\\{{1,4}}u{unit}" for unit in utf16_units),
        "".join(rf"\\{{1,4}}x{byte:02x}" for byte in utf8_bytes),
        rf"&#0*{code_point};|&#x0*{code_point:x};",
    ]
    if 0x80 <= code_point <= 0xFF:
        alternatives.append(f"%(?:25)*{code_point:02x}")  # In a form body that is encoded as Latin-1.
        alternatives.append(chr(_SURROGATE_ESCAPE_BASE + code_point))  # In Latin-1 decoded with `surrogateescape`.

    literals = (
        _NAMED_ESCAPES.get(character, character),
        repr(character)[1:-1].lstrip("\\"),
        utf8_bytes.decode("latin-1"),
        character,
    )
    # Duplicate alternatives would cause exponential backtracking on a near match.
    alternatives.extend(rf"\\{{0,3}}{re.escape(literal)}" for literal in dict.fromkeys(literals) if literal)
    return f"(?i:{'|'.join(alternatives)})"

"""Parse, join and edit URLs.

The functions operate on strings, so that the existing percent-encoding of a URL is never altered.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, override
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode, urljoin, urlsplit

from requests.utils import get_environ_proxies, select_proxy

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.masking import register_secret
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text

ABSOLUTE_URL_PATTERN = compile_lazily(r"https?://", re.IGNORECASE)

_DEFAULT_PORTS = {"http": 80, "https": 443}
_URL_PATTERN = compile_lazily(r"(?P<origin>[^:/?#]+://[^/?#]*)(?P<target>[^#]*)")
_HOST_PATTERN = compile_lazily(r"[\w.:%-]+")
_INVALID_TARGET_CHARACTERS_PATTERN = compile_lazily(r"[^!-~]+")
_UNRESERVED_PATTERN = compile_lazily(r"[\w.~-]*", re.ASCII)
_NON_HOST_PARTS_PATTERN = compile_lazily(r"^https?://|/.*|[\[\]]")  # The scheme, the path and IPv6 brackets.
_PROXY_URL_PATTERN = compile_lazily(
    r"(?:(?P<scheme>\w+)://)?(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?(?P<host>[^@]*?)/?", re.DOTALL
)
_PROXY_HOST_PATTERN = compile_lazily(r"([\w.-]+|\[[\da-fA-F:.]+\])(:([0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d))?")
_INVALID_PROXY_MESSAGE = "must be an http or https URL, such as http://user:password@host:3128"


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

    scheme: str
    host: str
    port: int

    @override
    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port == _DEFAULT_PORTS[self.scheme]:
            return f"{self.scheme}://{host}"
        return f"{self.scheme}://{host}:{self.port}"


class TrustedOrigins:
    """Decides which origins may receive credentials, given the `trusted_hosts` setting."""

    def __init__(self, trusted_hosts: Iterable[str]) -> None:
        self._hosts = {_NON_HOST_PARTS_PATTERN.sub("", host.strip().lower()) for host in trusted_hosts}

    def is_trusted(self, origin: Origin, base_origin: Origin | None) -> bool:
        """Return whether `origin` may receive credentials. `base_origin` is the origin of `base_url`."""
        if origin == base_origin or f"{origin.host}:{origin.port}" in self._hosts:
            return True
        if base_origin is None:
            return origin.host in self._hosts
        is_downgrade = base_origin.scheme == "https" and origin.scheme == "http"
        if origin.host in self._hosts and not is_downgrade:
            return True
        return _is_https_upgrade(origin, base_origin)


@lru_cache(maxsize=64)  # Each request splits its URL several times.
def split_url(url: str) -> tuple[Origin, str]:
    """Split a URL into its origin and its request target: the percent-encoded path and query.

    Raises:
        RestError: If `url` is not a valid HTTP or HTTPS URL.
    """
    match = _URL_PATTERN.match(url)
    origin = _parse_origin(match["origin"]) if match else None
    if match is None or origin is None:
        raise RestError(f"{url!r} is not an http or https URL")

    target = _INVALID_TARGET_CHARACTERS_PATTERN.sub(_percent_encode_match, match["target"])
    if not target.startswith("/"):
        target = f"/{target}"
    return origin, target


def is_absolute_url(path: str) -> bool:
    """Return whether `path` starts with `http://` or `https://`."""
    return bool(ABSOLUTE_URL_PATTERN.match(path))


def join_base_url(base_url: str, path: str) -> str:
    """Append `path` to the path of `base_url`, keeping the query of both. An absolute URL is returned unchanged."""
    if is_absolute_url(path):
        return path
    base, _, base_query = base_url.partition("?")
    if not path or path[0] == "?":
        return _append_query(base + path, base_query)
    return _append_query(f"{base.rstrip('/')}/{path.lstrip('/')}", base_query)


def resolve_url(url: str, link: str) -> str:
    """Resolve a link or a `Location` header against the `url` of its response, and drop the fragment.

    Raises:
        RestError: If `link` is not a valid URL.
    """
    link = link.strip().partition("#")[0]
    if not link:
        return url
    if is_absolute_url(link):
        return link

    base = url.partition("?")[0]
    path, separator, query = link.partition("?")
    try:
        return _join_path(base, path) + separator + query
    except ValueError:
        raise RestError(f"{link!r} is not a valid URL") from None  # The cause may quote credentials in the URL.


def upgrade_to_https(url: str, base_origin: Origin | None) -> str:
    """Rewrite an HTTP link to use `base_origin`, if that is the HTTPS origin of the same host."""
    origin, target = split_url(url)
    if base_origin and _is_https_upgrade(base_origin, origin):
        return f"{base_origin}{target}"
    return url


def flatten_params(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name-value pairs of a query or a form.

    None is omitted, a list of scalars repeats its name, and nested values are named like `a[b]` or `a[0]`.
    """
    for key, value in fields.items():
        name = f"{prefix}[{key}]" if prefix else key
        if isinstance(value, Mapping):
            yield from flatten_params(value, name)
        elif isinstance(value, list) and any(isinstance(item, (Mapping, list)) for item in value):
            items_by_index = {str(index): item for index, item in enumerate(value)}
            yield from flatten_params(items_by_index, name)
        else:
            for item in ensure_list(value):
                if item is not None:
                    yield name, to_text(item)


def append_params(url: str, params: Mapping[str, Any], *, encode: bool = True) -> str:
    """Add query parameters after the existing ones. If `encode` is false, they are already percent-encoded."""
    escape = _percent_encode if encode else _escape_delimiters
    pairs = [f"{escape(name)}={escape(value)}" for name, value in flatten_params(params)]
    return _append_query(url, "&".join(pairs))


def set_params(url: str, params: Mapping[str, Any]) -> str:
    """Add query parameters, replacing any of the same name. A URL that already has these values is unchanged."""
    has_any_param = "?" in url and len(get_missing_params(url, params)) < len(params)
    if has_any_param:
        current_pairs = [(name, value) for name, value in parse_query(url) if name in params]
        if current_pairs == list(flatten_params(params)):
            return url
        url = remove_params(url, params)
    return append_params(url, params)


def parse_query(url: str) -> list[tuple[str, str]]:
    """Return the decoded query parameters. Invalid UTF-8 can be restored with `errors="surrogateescape"`."""
    query = url.partition("?")[2]
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def build_canonical_query(url: str) -> str:
    """Return the query as request signatures require it: only unreserved characters are left unencoded."""
    return urlencode(parse_query(url), quote_via=quote, errors="surrogateescape")


def get_missing_params(url: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `params` whose names are not in the query of `url`."""
    query = url.partition("?")[2]
    present_names = {_decode_name(pair) for pair in query.split("&")}
    return {name: value for name, value in params.items() if name not in present_names}


def remove_params(url: str, names: Iterable[str]) -> str:
    """Remove the query parameters that have one of `names`."""
    base, _, query = url.partition("?")
    removed_names = set(names)
    remaining_pairs = [pair for pair in query.split("&") if _decode_name(pair) not in removed_names]
    return _append_query(base, "&".join(remaining_pairs))


def remove_param_pairs(url: str, pairs: Collection[tuple[str, str]]) -> str:
    """Remove the query parameters whose name and value both match one of `pairs`."""
    base, _, query = url.partition("?")
    remaining_pairs = [pair for pair in query.split("&") if (_decode_name(pair), _decode_value(pair)) not in pairs]
    return _append_query(base, "&".join(remaining_pairs))


def get_proxy_url(url: str, configured_proxy: str | None) -> str | None:
    """Return `configured_proxy`, or else the proxy that the environment sets for `url`, if any.

    Raises:
        ConfigError: If the proxy URL is invalid.
    """
    proxy = configured_proxy or select_proxy(url, get_environ_proxies(url))
    if not proxy:
        return None
    try:
        return normalize_proxy_url(proxy)
    except ValueError as error:
        raise ConfigError(f"The proxy in the environment (`HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY`) {error}") from error


def normalize_proxy_url(proxy: str) -> str:
    """Add the default scheme to a proxy URL, percent-encode its credentials, and register them as secrets.

    Raises:
        ValueError: If `proxy` is not an HTTP or HTTPS URL.
    """
    parts = _PROXY_URL_PATTERN.fullmatch(proxy.strip())
    if not parts or not _PROXY_HOST_PATTERN.fullmatch(parts["host"]):
        raise ValueError(_INVALID_PROXY_MESSAGE)
    scheme = (parts["scheme"] or "http").lower()
    if scheme not in _DEFAULT_PORTS:
        raise ValueError(_INVALID_PROXY_MESSAGE)

    user = unquote(parts["user"] or "")
    password = unquote(parts["password"] or "")
    if password:
        register_secret([password, f"{user}:{password}"])
    else:
        register_secret(user)  # A user name with no password is usually an API key.

    if not user:
        return f"{scheme}://{parts['host']}"
    return f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{parts['host']}"


@lru_cache(maxsize=256)
def _parse_origin(origin_url: str) -> Origin | None:
    """Parse `scheme://authority`, or return None if it is invalid."""
    try:
        parts = urlsplit(origin_url)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _DEFAULT_PORTS or not _HOST_PATTERN.fullmatch(host) or "\\" in origin_url:
        return None
    return Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme])


def _is_https_upgrade(https_origin: Origin, http_origin: Origin) -> bool:
    return (
        https_origin.scheme == "https"
        and http_origin.scheme == "http"
        and https_origin.host == http_origin.host
        and http_origin.port in (_DEFAULT_PORTS["http"], https_origin.port)
    )


def _join_path(base: str, path: str) -> str:
    """Resolve `path` against `base`, keeping empty segments, which a base64 token may contain."""
    if not path or path.startswith("/") or urlsplit(path).scheme:
        return urljoin(base, path)
    # `urljoin` drops empty segments unless the path starts at the root.
    directory = urlsplit(base).path.rpartition("/")[0]
    return urljoin(base, f"/.{directory}/{path}")


def _append_query(url: str, query: str) -> str:
    if not query:
        return url
    if "?" not in url:
        return f"{url}?{query}"
    if url[-1] in "?&":
        return url + query
    return f"{url}&{query}"


def _decode_name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _decode_value(pair: str) -> str:
    return unquote_plus(pair.partition("=")[2])


def _percent_encode(text: str) -> str:
    """Encode a parameter's name or value. `$` is left as it is, for OData options such as `$filter`."""
    if _UNRESERVED_PATTERN.fullmatch(text):  # Faster than `quote` for the common case.
        return text
    return quote(text, safe="$", errors="surrogatepass")


def _percent_encode_match(match: re.Match[str]) -> str:
    return quote(match[0], errors="surrogatepass")


def _escape_delimiters(text: str) -> str:
    """Encode only `&` and `#`, so that a pre-encoded value cannot add a parameter or end the query."""
    return text.replace("&", "%26").replace("#", "%23")

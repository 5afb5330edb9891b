"""Serializing request heads and parsing response headers."""

import http.client
import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from requests.structures import CaseInsensitiveDict
from urllib3 import HTTPHeaderDict

from rest_core.errors import TemplateError
from rest_core.http.http11 import encode_request_head, read_headers

HEADER_NAMES = st.from_regex(r"[a-z-]+", fullmatch=True)
HEADER_VALUES = st.from_regex(r"[ -~\xa1-\xff]*", fullmatch=True)


def parse_headers(raw_headers):
    return list(read_headers(io.BytesIO(raw_headers).readline).items())


@pytest.mark.parametrize(
    ("method", "content_length", "expected_line"),
    [
        pytest.param("GET", None, "", id="get-without-body"),
        pytest.param("POST", None, "Content-Length: 0\r\n", id="post-without-body"),
        pytest.param("DELETE", None, "", id="delete-without-body"),
        pytest.param("GET", 3, "Content-Length: 3\r\n", id="get-with-body"),
    ],
)
def test_content_length_is_sent_if_body_is_present_or_expected(method, content_length, expected_line):
    head = encode_request_head(method, "/a%2e?b", "h:1", {}, content_length).decode()

    assert head == f"{method} /a%2e?b HTTP/1.1\r\nHost: h:1\r\nAccept-Encoding: identity\r\n{expected_line}\r\n"


def test_request_headers_override_defaults():
    headers = CaseInsensitiveDict({"host": "other", "accept-encoding": b"gzip", "content-length": "3"})

    head = encode_request_head("PUT", "/", "h", headers, 3)

    assert head == b"PUT / HTTP/1.1\r\nhost: other\r\naccept-encoding: gzip\r\ncontent-length: 3\r\n\r\n"


def test_request_headers_of_any_type_are_encoded():
    headers = {"host": "other", b"A": 1, "B": None, "C": "é", "D": "€", "Transfer-Encoding": "chunked"}

    head = encode_request_head("PUT", "/", "h", headers, 3)

    assert head == (
        b"PUT / HTTP/1.1\r\nAccept-Encoding: identity\r\nContent-Length: 3\r\n"
        b"host: other\r\nA: 1\r\nC: \xe9\r\nD: \xe2\x82\xac\r\n\r\n"
    )


@pytest.mark.parametrize(
    "value", [pytest.param("a\r\nB: c", id="crlf"), pytest.param("a\nb", id="lf"), pytest.param("a\rb", id="cr")]
)
def test_request_header_with_line_break_is_rejected(value):
    with pytest.raises(TemplateError, match="line break"):
        encode_request_head("GET", "/", "h", {"A": value}, None)


@given(st.dictionaries(HEADER_NAMES, HEADER_VALUES))
def test_valid_response_headers_parse_as_in_standard_library(headers):
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    raw_headers = f"{header_lines}\r\nbody".encode("latin-1")
    stdlib_headers = http.client.parse_headers(io.BytesIO(raw_headers))

    assert parse_headers(raw_headers) == [(name, value.strip(" ")) for name, value in stdlib_headers.items()]


def test_malformed_response_header_does_not_drop_later_headers():
    raw_headers = b"Spaced Name: 1\r\nno-colon\r\nA : 2\nB: 3\r\n\t4\r\nLink: <x>\r\nlink: <y>\r\n\r\n"

    headers = parse_headers(raw_headers)

    assert headers == [("Spaced Name", "1"), ("A", "2"), ("B", "3 4"), ("Link", "<x>"), ("Link", "<y>")]


@pytest.mark.parametrize(
    ("header_count", "expected_message"),
    [pytest.param(1, "truncated", id="truncated"), pytest.param(200_000, "exceed", id="too-large")],
)
def test_unterminated_response_headers_are_rejected(header_count, expected_message):
    with pytest.raises(http.client.HTTPException, match=expected_message):
        parse_headers(b"A: 1\r\n" * header_count)


def test_response_header_lookups_equal_those_of_urllib3():
    rng = random.Random(1)
    names = ["Link", "link", "LINK", "Date", "X-Total"]
    for _ in range(200):
        fields = [(rng.choice(names), rng.choice(["", "a", "b, c"])) for _ in range(rng.randrange(5))]
        raw_headers = "".join(f"{name}: {value}\r\n" for name, value in fields) + "\r\n"
        expected_headers = HTTPHeaderDict(fields)

        headers = read_headers(io.BytesIO(raw_headers.encode()).readline)

        assert list(headers) == list(expected_headers)
        for name in [*names, b"link"]:
            assert headers.get(name, "default") == expected_headers.get(name, "default")

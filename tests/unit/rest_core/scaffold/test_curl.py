"""The parsing of curl commands as browsers and API documentation print them."""

import random
import shlex

import pytest

from rest_core.errors import ConfigError
from rest_core.scaffold.curl.options import parse_curl_command
from rest_core.scaffold.curl.templates import convert_variables
from rest_core.scaffold.curl.words import is_curl_command, split_arguments

BODY = '{"text":"it\'s 100% é & \\"x\\"\\n"}'
COMMANDS_BY_DIALECT = {
    "bash": r"""curl 'https://example.com/a?b=1&c=2' \
  -H 'x-name: value' \
  --data-raw $'{"text":"it\'s 100% \u00e9 & \\"x\\"\\n"}' \
  --compressed""",
    "cmd": r"""curl ^"https://example.com/a?b=1^&c=2^" ^
  -H ^"x-name: value^" ^
  --data-raw ^"^{^\^"text^\^":^\^"it's 100^% é ^& ^\^\^\^"x^\^\^\^"^\^\n^\^"^}^" """,
    "documentation": r"""# List the items.
$ curl -sSL -XPOST --url "https://example.com/a?b=1&c=2" \
     --header "x-name:value"
     -d "{\"text\":\"it's 100% é & \\\"x\\\"\\n\"}" | jq .""",
}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("dialect", COMMANDS_BY_DIALECT)
def test_dialects_give_the_same_request(dialect, line_ending):
    text = COMMANDS_BY_DIALECT[dialect].replace("\n", line_ending)
    assert is_curl_command(text)
    command = parse_curl_command(text)
    assert (command.method, command.url) == ("POST", "https://example.com/a?b=1&c=2")
    assert (command.headers, command.body_text) == ({"x-name": "value"}, BODY)


def test_words_match_those_of_shlex():
    generator = random.Random(1)
    for _ in range(300):
        words = ["".join(generator.choices("a '\"\\$`|;&#\n(é-", k=generator.randrange(6))) for _ in range(3)]
        assert split_arguments(f"curl {shlex.join(words)}") == words


@pytest.mark.parametrize(
    ("text", "expected_url"),
    [
        ("curl -G example.com/a -d limit=3 --data-urlencode 'q=a b&c'", "https://example.com/a?limit=3&q=a+b%26c"),
        ("curl localhost:9200/a?b=1&c=2 > out.json", "http://localhost:9200/a?b=1&c=2"),
        ("curl “https://example.com/a” -H ‘A: b’", "https://example.com/a"),
        ("curl.exe https://example.com/a `\n -H 'A: b'", "https://example.com/a"),
    ],
)
def test_url_is_complete(text, expected_url):
    command = parse_curl_command(text)
    assert (command.method, command.url) == ("GET", expected_url)


@pytest.mark.parametrize(
    "text",
    [
        "ann@host:~$ curl https://example.com \\\n> -H 'A: b' \\\n> -H 'C: d' \\\n> out.json",
        "PS C:\\Users\\ann> curl.exe https://example.com -H 'A: b' -H 'C: d'",
        "curl https://example.com \\\n  # First.\n  # Second.\n  -H 'A: b' # Third.\n  -H 'C: d' # Last.",
        "curl https://example.com -H 'A: b' \\ # A comment.\n  -H 'C: d'\n# Output:\n{}",
        "curl 'https://example.com?a=1' -H 'A: b' -H 'C: d' -H 'c: d'|jq",
    ],
)
def test_prompts_and_comments_do_not_hide_options(text):
    assert is_curl_command(text)
    assert parse_curl_command(text).headers == {"A": "b", "C": "d"}


def test_repeated_header_keeps_each_value():
    command = parse_curl_command("curl https://example.com -H 'Prefer: a' -H 'prefer: b' -b c=1 -b d=2")
    assert command.headers == {"Prefer": "a, b", "Cookie": "c=1; d=2"}


@pytest.mark.parametrize("variable", ["$TOKEN", "${TOKEN}", "$env:TOKEN", "%TOKEN%"])
def test_variable_of_each_shell_becomes_a_template(variable):
    command = parse_curl_command(f'curl https://example.com -H "Authorization: Key {variable}"')
    assert convert_variables(command.headers["Authorization"], is_credential=True) == "Key {{ env.API_TOKEN }}"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('curl https://example.com -H "A: $(id)"', "never run"),
        ("curl https://example.com/`id`", "never run"),
        ("curl https://example.com \\\n -H 'A: b", "line 2: a quote is not closed"),
        ("curl https://example.com -d @body.json", "refers to a file"),
        ("curl https://example.com -F file=@a.pdf", "refers to a file"),
        ("curl https://example.com -K options.txt", "-K cannot be converted"),
        ("curl file:///etc/hosts", "must start with https://"),
        ("curl https://example.com?filter=price>5 -H 'A: b'", "contains `>`"),
        ("curl -H", "has no value"),
        ("curl -s", "has no URL"),
    ],
)
def test_unconvertible_command_is_rejected(text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        parse_curl_command(text)

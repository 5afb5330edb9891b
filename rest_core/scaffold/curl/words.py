"""Splits a command into words as a POSIX shell or cmd.exe would, without expanding or running anything.

`shlex` knows neither `$'…'`, which browsers write, nor which dollar signs are variables.
"""

import codecs
import re

from rest_core.errors import ConfigError

VARIABLE_DELIMITER = "\ufdd0"
"""Surrounds the name of a shell variable in a word. It is a Unicode noncharacter, which is valid in a JSON string."""

_PROMPT = r"(?:PS )?[\w@:~/\\.-]*[$%>] *"
_COMMAND_PATTERN = re.compile(rf"\ufeff?(?:\s*(?:#|```|export \w+=).*\n)*\s*(?:{_PROMPT})?curl(?:\.exe)?(?=\s)")
_TYPOGRAPHIC_QUOTES = str.maketrans("‘’“”", "''\"\"")
_VARIABLE = r"\$(?:\{(?P<braced_name>\w+)\}|(?:env:)?(?P<name>[A-Za-z_]\w*))"
_TOKEN_PATTERN = re.compile(
    rf"""(?P<space>(?:
        [^\S\n]
        |[\\`][^\S\n]*\n(?:>\ +(?=['"]?(?:-|https?:)))?  # A line continuation, and the shell's prompt after it.
        |(?<=\s)\\\ +(?=[-\#]|https?:)  # A line continuation that has lost its line break, or precedes a comment.
        |\n\s*(?=-)|\n[^\S\n]*(?=\#)  # A line break that has lost its backslash.
        |(?<=\s)\#[^\n]*(?=\n\s*[-\#])  # A comment between options.
    )+)
    |(?P<end>[\n|;>]|&&|(?<=\s)[&\#]|(?<=\s)2>)
    |'(?P<single_quoted>[^']*)'
    |\$'(?P<ansi_quoted>(?:[^'\\]|\\.)*)'
    |"(?P<double_quoted>(?:[^"\\]|\\.)*)"
    |\\(?P<escaped>.)
    |(?P<substitution>\$\(|`)
    |{_VARIABLE}
    |(?P<plain><[\w -]+>|[^'"\\])""",
    re.VERBOSE | re.DOTALL,
)
_DOUBLE_QUOTED_PATTERN = re.compile(rf"""\\\n|\\(?P<escaped>["\\$`])|(?P<substitution>\$\(|`)|{_VARIABLE}""")
# cmd.exe has no single quotes, and doubles no backslash unless a quote follows.
_WINDOWS_WORD_PATTERN = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^\s"])+', re.DOTALL)


def is_curl_command(text: str) -> bool:
    """Return whether `text` starts with `curl`, after any comments, code fence, `export` lines and prompt."""
    return _COMMAND_PATTERN.match(text) is not None


def split_arguments(command: str) -> list[str]:
    """Return the arguments of a curl command, up to a pipe, a redirection or the next command.

    Raises:
        ConfigError: If a quote is not closed or is missing, or the command contains another command.
    """
    text = _COMMAND_PATTERN.sub("", command.replace("\r\n", "\n").replace(VARIABLE_DELIMITER, ""), count=1)
    if re.search(r'(^|\s)\^"|\^ *\n', text):
        return _split_windows_words(text)
    if not re.search("['\"]", text):  # Some web pages have replaced the quotes.
        text = text.translate(_TYPOGRAPHIC_QUOTES)

    words = []
    word = None
    offset = 0
    while offset < len(text):
        match = _TOKEN_PATTERN.match(text, offset)
        if match is None:
            line_number = text.count("\n", 0, offset) + 1
            raise ConfigError(f"The curl command, line {line_number}: a quote is not closed")
        if match["end"]:
            _reject_operator_in_query(text, match)
            break
        if not match["space"]:
            word = (word or "") + _decode_token(match)
        elif word is not None:
            words.append(word)
            word = None
        offset = match.end()
    return words if word is None else [*words, word]


def _reject_operator_in_query(text: str, operator: re.Match[str]) -> None:
    """Reject an unquoted URL such as `/items?filter=price>5`, which a shell would cut off with the later options."""
    is_inside_word = re.match(r"\S", text[operator.end() :]) and not operator[0].isspace()
    if is_inside_word and re.search(r"""\?[^\s'"]*\Z""", text[: operator.start()]):
        raise ConfigError(f"The URL of the curl command contains `{operator[0]}`. Put the URL in single quotes")


def _decode_token(match: re.Match[str]) -> str:
    match match.lastgroup:
        case "substitution":
            raise ConfigError("The curl command contains `$(…)` or a backtick, which is never run. Insert its output")
        case "name" | "braced_name":
            return VARIABLE_DELIMITER + match[match.lastgroup] + VARIABLE_DELIMITER
        case "double_quoted":
            return _DOUBLE_QUOTED_PATTERN.sub(_decode_token, match["double_quoted"])
        case "ansi_quoted":
            return _decode_escapes(match["ansi_quoted"])
        case None:  # A line continuation inside double quotes.
            return ""
        case group_name:
            return match[group_name]


def _decode_escapes(text: str) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        return codecs.decode(match[0], "unicode_escape").replace(VARIABLE_DELIMITER, "")

    return re.sub(r"""\\(?:[abfnrtv\\'"]|[0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|u[\da-fA-F]{4})""", decode_escape, text)


def _split_windows_words(text: str) -> list[str]:
    # A caret escapes the next character, and at the end of a line, the first character of the next line.
    unescaped_text = re.sub(r"\^(?: *\n)?(.)", r"\1", text, flags=re.DOTALL)
    words = _WINDOWS_WORD_PATTERN.findall(unescaped_text)
    return [re.sub(r'\\(["\\])|"', lambda match: match[1] or "", word) for word in words]

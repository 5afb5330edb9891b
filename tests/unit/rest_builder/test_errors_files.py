"""Editing the fields of a failed record."""

import pytest

from rest_builder.documents.errors_files import format_editable_text, parse_edited_text


@pytest.mark.parametrize("value", ["a", "", "a ", "a\nb", "a\tb", "12", "null", 12, None, ["a"]])
def test_editable_text_is_one_trimmed_line_that_round_trips(value):
    text = format_editable_text(value)
    assert text == text.strip()
    assert text.isprintable()
    assert parse_edited_text(text, value) == value


@pytest.mark.parametrize(
    ("old_value", "text", "expected_value"),
    [
        ("555-01", "55501", "55501"),
        ("yes", "true", "true"),
        ("a", "null", None),
        ("a ", "a", "a"),
        ("12", "12", 12),
        (1, "2", 2),
        (None, "2", 2),
    ],
)
def test_edited_string_stays_a_string_unless_its_quotes_are_removed(old_value, text, expected_value):
    assert parse_edited_text(text, old_value) == expected_value

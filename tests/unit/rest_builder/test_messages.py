"""The HTML of a message."""

import pytest

from rest_builder.ui.messages import format_message_html


@pytest.mark.parametrize(
    ("text", "expected_html"),
    [
        pytest.param("Set `a` or `b: c`.", "Set <code>a</code> or <code>b: c</code>.", id="code"),
        pytest.param("<img src=x> &amp;", "&lt;img src=x&gt; &amp;amp;", id="html"),
        pytest.param("`</code><b>`", "<code>&lt;/code&gt;&lt;b&gt;</code>", id="html-in-code"),
        pytest.param("**a** [b](c) {{ 1 }}", "**a** [b](c) {{ 1 }}", id="markdown"),
        pytest.param("a`b\nc`d", "a`b\nc`d", id="unpaired-backticks"),
        pytest.param("```a```", "```a```", id="code-fence"),
    ],
)
def test_only_a_part_in_backticks_is_markup(text, expected_html):
    assert format_message_html(text) == expected_html

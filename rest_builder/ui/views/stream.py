"""The screen of a stream: its request, its preview, and its settings by topic."""

from functools import partial

from rest_builder.documents.edits import Edit
from rest_builder.ui.dialogs import Prompt, prompt_for_texts
from rest_builder.ui.fields import Binding
from rest_builder.ui.forms import add_group, add_remaining_settings, add_settings
from rest_builder.ui.navigation import add_child_stream
from rest_builder.ui.session import Session
from rest_builder.ui.views.item_header import add_item_title, add_request_line, add_tabs, set_selected_tab
from rest_builder.ui.views.preview import PreviewPanel, request_preview
from rest_builder.ui.views.proofs import add_incremental_proof, add_pagination_proof
from rest_builder.ui.widgets import add_box, add_button, add_card
from rest_core.config.introspection import describe_settings
from rest_core.scaffold.placeholders import build_field_template
from tap_rest.config.stream import StreamConfig

_PREVIEW_TAB = "Preview"
_REQUEST_SETTINGS = ("params", "headers", "body", "body_format", "before", "on_reply")
_PARTITION_SETTINGS = ("parent", "changed_only", "for_each")
_RECORD_SETTINGS = ("name", "records", "primary_keys", "explode", "where", "columns")
_INCREMENTAL_SETTINGS = ("replication_key", "start_date")
_OTHER_SHOWN_SETTINGS = ("method", "path", "pagination", "incremental")


def add_stream_view(session: Session) -> None:
    """Add the screen."""
    binding = Binding(session, ("streams", session.item_index))

    def send_request() -> None:
        set_selected_tab(session, _PREVIEW_TAB)
        request_preview(session)
        session.rebuild_page()

    with add_item_title(session):
        add_button("Child stream", "add", lambda: add_child_stream(session))
        add_button("For each", "add", lambda: _add_for_each(session))
    with add_request_line(binding, []):
        add_button("Send", "o_send", send_request, is_primary=True)
    add_tabs(
        session,
        {
            _PREVIEW_TAB: lambda: PreviewPanel(session).start(),
            "Request": partial(_add_request_tab, binding),
            "Records": partial(_add_records_tab, binding),
            "Pagination": partial(_add_pagination_tab, binding),
            "Incremental": partial(_add_incremental_tab, binding),
        },
    )


def _add_request_tab(binding: Binding) -> None:
    with add_box("scroll-area"), add_box("stack"):
        with add_card("Request"):
            add_settings(binding, StreamConfig, _REQUEST_SETTINGS)
        with add_card("Partitions", "Repeat the request for each parent record or value."):
            add_settings(binding, StreamConfig, _PARTITION_SETTINGS)


def _add_records_tab(binding: Binding) -> None:
    shown_names = (*_REQUEST_SETTINGS, *_PARTITION_SETTINGS, *_RECORD_SETTINGS, *_INCREMENTAL_SETTINGS)
    with add_box("scroll-area"), add_box("stack"):
        with add_card("Records"):
            add_settings(binding, StreamConfig, _RECORD_SETTINGS)
        with add_card("Other settings"):
            add_remaining_settings(binding, StreamConfig, [*shown_names, *_OTHER_SHOWN_SETTINGS])


def _add_pagination_tab(binding: Binding) -> None:
    with add_box("scroll-area"), add_box("stack"):
        add_pagination_proof(binding.session)
        with add_card("Settings", "Without a type, next-page links are followed."):
            add_group(binding.join("pagination"), describe_settings(StreamConfig)["pagination"])


def _add_incremental_tab(binding: Binding) -> None:
    with add_box("scroll-area"), add_box("stack"):
        add_incremental_proof(binding.session)
        with add_card("Settings", "Send the bookmark to the API with {{ since }} in a query parameter."):
            add_settings(binding, StreamConfig, [*_INCREMENTAL_SETTINGS, "params"])
            add_group(binding.join("incremental"), describe_settings(StreamConfig)["incremental"])


async def _add_for_each(session: Session) -> None:
    prompts = [
        Prompt("Name", hint="The stream is requested once for each value, which is {{ each.NAME }} in templates."),
        Prompt("Values", hint="Separate the values with commas."),
        Prompt("Query parameter", hint="Sends each value in this parameter.", is_required=False),
    ]
    answers = await prompt_for_texts(session, "Repeat the request for each value", prompts, "Add")
    if answers is None:
        return
    name, values_text, param_name = answers
    stream_path = ("streams", session.item_index)
    edits = [Edit((*stream_path, "for_each", name), [value.strip() for value in values_text.split(",")])]
    if param_name:
        edits.append(Edit((*stream_path, "params", param_name), str(build_field_template("each", name))))
    session.apply_edits(edits, rebuild=True)

"""The connection screen: the settings that all streams share, with a test and the OAuth sign-in."""

from functools import partial

from nicegui import ui

from rest_builder.documents.edits import get_value
from rest_builder.documents.secrets import find_variable_names
from rest_builder.processes.runs import CommandRun
from rest_builder.ui.fields import Binding, add_secret_input, on_commit
from rest_builder.ui.forms import add_group, add_remaining_settings, add_settings
from rest_builder.ui.job_panels import RunMonitor
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_button, add_card, add_heading, add_input, add_labelled
from rest_core.config.introspection import describe_settings
from rest_core.helpers.urls import is_absolute_url

_REQUEST_SETTINGS = ("headers", "params")
_NETWORK_SETTINGS = ("rate_limit", "concurrency", "proxy", "tls", "timeout", "retries")


def add_connection_view(session: Session) -> None:
    """Add the screen."""
    root = Binding(session, ())
    model = session.document.plugin.config_model
    with add_box("view-header"):
        add_heading("Connection", "h1")
        add_box("grow")
        sign_in_button = add_button("Sign in", "login", lambda: _sign_in(session, result_area))
        add_button("Test connection", "o_bolt", lambda: _test_connection(session, result_area), is_primary=True)

    def update_sign_in_button() -> None:
        sign_in_button.set_visibility(bool(get_value(session.document.merged_config, ("auth", "authorize_url"))))

    update_sign_in_button()
    session.on_change(update_sign_in_button)
    with add_box("scroll-area"), add_box("stack"):
        result_area = add_box("stack result-area")
        with add_card("API"):
            add_settings(root, model, ["base_url"])
            add_group(root.join("auth"), describe_settings(model)["auth"])
        _add_variables_card(session)
        with add_card("Every request"):
            add_settings(root, model, _REQUEST_SETTINGS)
        with add_card("Network"):
            add_settings(root, model, _NETWORK_SETTINGS)
        with add_card("Other settings"):
            add_remaining_settings(root, model, ["base_url", "auth", "streams", *_REQUEST_SETTINGS, *_NETWORK_SETTINGS])


def _add_variables_card(session: Session) -> None:
    """Add an input for each environment variable that the config or a base config uses, apart from `auth`'s own."""
    document = session.document
    config = document.merged_config
    auth_names = find_variable_names(document.get_value(("auth",)))
    store = session.workspace.secret_store
    names = [name for name in find_variable_names(config) if name not in auth_names or not store.has_variable(name)]
    if not names:
        return

    def get_placeholder(name: str) -> str:
        return "•••••• is set" if store.has_variable(name) else "Not set"

    def store_secret(name: str, secret: str) -> None:
        with session.report_errors():
            store.set_variable(name, secret)
        document.validate()
        session.publish_change()

    description = "The config reads these values. They are stored in .env, and are never shown."
    with add_card("Environment variables", description), add_box("form"):
        for name in names:
            with add_labelled(name):
                add_secret_input(name, partial(get_placeholder, name), partial(store_secret, name))


def _start_command(session: Session, flag: str) -> CommandRun:
    run = CommandRun()
    run.start_command(session.document.plugin, session.write_snapshot(), flag)
    session.on_cleanup(run.cancel)
    return run


def _test_connection(session: Session, result_area: ui.element) -> None:
    with result_area.clear():
        RunMonitor(_start_command(session, "--check"), "The test passed")


def _sign_in(session: Session, result_area: ui.element) -> None:
    run = _start_command(session, "--login")

    def update_prompt() -> None:
        urls = [line for line in run.log_lines if is_absolute_url(line)]
        prompt.set_visibility(bool(urls) and run.is_running)
        if urls:
            link.props["href"] = urls[0]

    with result_area.clear():
        with add_box("line") as prompt:
            link = ui.link("Open the sign-in page", "", new_tab=True).props("rel=noopener")
            label = "If the redirect cannot reach this machine, paste its URL"
            on_commit(add_input(label, placeholder=label).classes("grow"), run.write_input_line)
        prompt.set_visibility(False)
        RunMonitor(run, "Signed in", update_prompt)

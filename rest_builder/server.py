"""Serves the page on the loopback interface."""

import secrets
import signal
import socket
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from threading import Thread
from types import FrameType
from typing import override

import click
import uvicorn
from fastapi import FastAPI
from nicegui import app, ui

from rest_builder.access import LOOPBACK_ADDRESS, AccessMiddleware, AccessPolicy
from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.workspace import Workspace
from rest_builder.processes.watchdog import create_watched_directory
from rest_builder.ui.page import FAVICON, build_page
from rest_builder.ui.session import SharedState
from rest_core.errors import RestError

_TOKEN_BYTES = 24
_RECONNECT_TIMEOUT_SECONDS = 30
_SHUTDOWN_TIMEOUT_SECONDS = 2


def serve(paths: Sequence[Path], port: int, *, open_browser: bool) -> None:
    """Open `paths`, print the URL, and serve the page until the process is interrupted.

    Raises:
        RestError: If a file cannot be read, or `port` is unavailable.
    """
    with _open_listener(port) as listener, create_watched_directory() as temporary_directory:
        state = SharedState(Workspace(Path.cwd(), temporary_directory, paths))
        policy = AccessPolicy(listener.getsockname()[1], secrets.token_urlsafe(_TOKEN_BYTES))
        config = uvicorn.Config(
            _create_app(state, policy), log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
        )
        click.echo(f"The builder is at {policy.url}\nPress Ctrl-C to stop it.")
        if open_browser:
            Thread(target=webbrowser.open, args=(policy.url,), daemon=True).start()
        _Server(config, state.workspace).run([listener])


class _Server(uvicorn.Server):
    """A server that Ctrl-C stops only if an earlier Ctrl-C has reported every unsaved edit."""

    def __init__(self, config: uvicorn.Config, workspace: Workspace) -> None:
        super().__init__(config)
        self._workspace = workspace
        self._reported_texts: dict[ConfigDocument, str] = {}

    @override
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        workspace = self._workspace
        unsaved_texts = {document: document.text for document in workspace.documents if document.is_modified}
        is_reported = unsaved_texts.items() <= self._reported_texts.items()
        if sig != signal.SIGINT or is_reported or self.should_exit:
            super().handle_exit(sig, frame)
            return
        self._reported_texts = unsaved_texts
        names = ", ".join(map(workspace.get_display_path, unsaved_texts))
        click.echo(f"\nUnsaved edits in {names}. Save them in the browser, or press Ctrl-C again to discard them.")


def _open_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise RestError(f"--port: cannot listen on port {port}: {error.strerror}") from error


def _create_app(state: SharedState, policy: AccessPolicy) -> AccessMiddleware:
    @ui.page("/")
    def serve_page() -> None:
        build_page(state)

    app.on_shutdown(state.cancel_run)
    root_app = FastAPI(openapi_url=None)
    ui.run_with(
        root_app,
        mount_path=f"/{policy.token}",
        title="singer-rest builder",
        favicon=FAVICON,
        dark=None,
        language="en-US",
        tailwind=False,
        reconnect_timeout=_RECONNECT_TIMEOUT_SECONDS,
        show_welcome_message=False,
    )
    return AccessMiddleware(root_app, policy)

"""Starts `rest-builder`, and operates its page through accessible names, as a user would."""

import re
import signal
from pathlib import Path

import yaml
from playwright.sync_api import expect

WAIT_MILLISECONDS = 60_000

expect.set_options(timeout=WAIT_MILLISECONDS)


def start_builder(cli, *file_names):
    """Start the builder in the runner's directory, and return its process and its URL."""
    process = cli.start_process("rest-builder", "--no-browser", *file_names)
    first_line = process.stdout.readline()
    assert "http://" in first_line, process.stderr.read()
    return process, first_line.split()[-1]


class BuilderPage:
    """A browser tab that shows a builder.

    Attributes:
        received_texts: Every HTML document and WebSocket frame that the browser has received.
        script_errors: The uncaught errors of the page.
    """

    def __init__(self, page, process, url, directory: Path):
        self.page = page
        self.process = process
        self.url = url
        self.directory = directory
        self.received_texts = []
        self.requested_urls = []
        self.script_errors = []
        page.set_default_timeout(WAIT_MILLISECONDS)
        page.on("pageerror", lambda error: self.script_errors.append(str(error)))
        page.on("request", lambda request: self.requested_urls.append(request.url))
        page.on(
            "websocket", lambda socket: socket.on("framereceived", lambda data: self.received_texts.append(str(data)))
        )
        self.load()

    def load(self):
        """Open the page, and wait for its WebSocket."""
        self.received_texts.append(self.page.goto(self.url).text())
        self.page.wait_for_function("window.did_handshake === true")

    def close(self):
        """Stop the builder, and check that neither it nor the page reported an error."""
        self.page.context.close()
        self.process.send_signal(signal.SIGTERM)
        _, stderr = self.process.communicate(timeout=WAIT_MILLISECONDS / 1000)
        assert not stderr, stderr
        assert not self.script_errors, self.script_errors

    def click(self, name):
        """Click a button, in the dialog if one is open."""
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def submit_dialog(self, action, **texts_by_label):
        """Fill in the open dialog, click `action`, and wait for the dialog to close."""
        dialog = self.page.get_by_role("dialog")
        for label, text in texts_by_label.items():
            dialog.get_by_label(label.replace("_", " "), exact=True).fill(text)
        dialog.get_by_role("button", name=action, exact=True).click()
        expect(dialog).to_have_count(0)

    def fill(self, label, text):
        """Type `text` in the last input with this label, and leave the input."""
        element = self.page.locator("input, textarea").and_(self.page.get_by_label(label, exact=True)).last
        element.fill(text)
        element.blur()

    def select(self, label, option):
        """Choose an option of a dropdown."""
        self.page.locator(".q-select").filter(has=self.page.get_by_label(label, exact=True)).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        expect(self.page.get_by_role("listbox")).to_have_count(0)

    def open_screen(self, name):
        """Click a link of the navigation."""
        link = self.page.get_by_role("navigation").get_by_role("button", name=re.compile(f"^{name}\\b")).first
        link.click()
        expect(link).to_have_attribute("aria-current", "page")

    def open_tab(self, name):
        """Select a tab of a stream or a route."""
        self.page.get_by_role("tab", name=name).click()

    def choose_source(self, name):
        """Choose a source on the start screen."""
        choice = self.page.locator(".choice").filter(has=self.page.get_by_text(name, exact=True))
        choice.click()
        expect(choice).to_have_attribute("aria-pressed", "true")

    def pick(self, node_id, action):
        """Select a value in the response tree, and click one of its actions."""
        self.page.locator(f'[data-node="{node_id}"]').click()
        self.click(action)

    def is_unload_prevented(self):
        """Return whether the browser would ask for a confirmation before it leaves the page."""
        return self.page.evaluate("!window.dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    def expect_text(self, text):
        """Wait until the screen shows `text`."""
        expect(self.page.locator(".view")).to_contain_text(text)

    def expect_yaml(self, text):
        """Wait until the editor shows `text`."""
        expect(self.page.locator(".cm-content")).to_contain_text(text)

    def expect_statistic(self, label, value):
        """Wait until the figure with `label` is `value`."""
        expect(self.page.locator(f'[data-label="{label}"] .statistic-value')).to_have_text(value)

    def save(self, file_name):
        """Save the current file, and return its parsed content."""
        self.click("Save")
        expect(self.page.locator(".file-tab[aria-current] .modified-marker")).to_have_count(0)
        return yaml.safe_load((self.directory / file_name).read_text())

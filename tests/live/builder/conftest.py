"""Fixtures for the builder's browser tests."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.builder import BuilderPage, start_builder

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP_VIEWPORT = {"width": 1366, "height": 768}


@pytest.fixture(scope="module")
def browser():
    """Provide a headless Chromium. Playwright runs an event loop in this thread for as long as it is open."""
    executable = shutil.which("chromium")
    assert executable, "install Debian's chromium package"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_builder(cli, browser):
    """Provide a function that starts a builder with some files, and returns its page."""
    pages = []

    def open_page(*file_names, color_scheme="light"):
        process, url = start_builder(cli, *file_names)
        page = browser.new_context(viewport=LAPTOP_VIEWPORT, color_scheme=color_scheme).new_page()
        pages.append(BuilderPage(page, process, url, cli.directory))
        return pages[-1]

    yield open_page
    for index, page in enumerate(pages):
        page.page.screenshot(path=cli.directory / f"last-screen-{index}.png")  # For diagnosing a failure.
        page.close()

"""How `rest-builder` stops, with and without unsaved edits."""

import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support.builder import start_builder


def fetch_status(url):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path)
    with connection.getresponse() as response:
        connection.close()
        return response.status


@pytest.fixture
def start_with_files(cli):
    """Provide a function that starts a builder. `unsaved.json` is modified on opening, because its secret is moved."""
    config = {"base_url": "https://example.com", "streams": [{"path": "/items"}]}
    cli.write_file("saved.json", config)
    cli.write_file("unsaved.json", config | {"params": {"api_key": "hunter22"}})

    def start_serving(*file_names):
        process, url = start_builder(cli, *file_names)
        assert fetch_status(url) == 200  # The server has installed its signal handlers.
        return process, url

    return start_serving


def test_first_sigint_only_names_the_unsaved_files(start_with_files):
    process, url = start_with_files("saved.json", "unsaved.json")
    process.send_signal(signal.SIGINT)
    warning = next(line for line in process.stdout if "Unsaved" in line)
    assert warning.startswith("Unsaved edits in unsaved.json. ")
    assert fetch_status(url) == 200

    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("file_name", "signal_number", "expected_exit_code"),
    [
        pytest.param("saved.json", signal.SIGINT, 0, id="sigint-without-edits"),
        pytest.param("unsaved.json", signal.SIGTERM, 128 + signal.SIGTERM, id="sigterm-with-edits"),
    ],
)
def test_one_signal_stops_the_builder(start_with_files, file_name, signal_number, expected_exit_code):
    process, _ = start_with_files(file_name)
    process.send_signal(signal_number)
    assert process.wait(60) == expected_exit_code

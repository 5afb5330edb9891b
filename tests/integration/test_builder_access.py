"""`rest-builder` serves only requests with its token, its host and its origin."""

import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.support.builder import start_builder

WEBSOCKET_PATH = "_nicegui_ws/socket.io/?EIO=4&transport=websocket"
WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def test_requests_need_the_token_the_host_and_the_origin(cli, tmp_path):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    cli.env["TMPDIR"] = str(temporary_directory)
    process, url = start_builder(cli)
    parts = urlsplit(url)
    origin = f"http://{parts.netloc}"

    def get_status(path, **headers):
        connection = HTTPConnection(parts.netloc, timeout=60)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            connection.close()
            return response.status

    assert parts.hostname == "127.0.0.1"
    assert get_status(parts.path) == 200
    assert get_status("/") == get_status("/wrong/") == get_status(f"/{WEBSOCKET_PATH}") == 403
    assert get_status(parts.path, Host=f"other.example:{parts.port}") == 403
    assert get_status(parts.path, Origin="http://other.example") == 403
    websocket_path = parts.path + WEBSOCKET_PATH
    assert get_status(websocket_path, Origin=origin, **WEBSOCKET_HEADERS) == 101
    assert get_status(websocket_path, Origin="http://127.0.0.1:1", **WEBSOCKET_HEADERS) == 403
    assert get_status(websocket_path, **WEBSOCKET_HEADERS) == 403
    assert get_status(f"/{WEBSOCKET_PATH}", Origin=origin, **WEBSOCKET_HEADERS) == 403

    process.send_signal(signal.SIGTERM)
    cli.wait_for_exit(process)
    assert list(tmp_path.rglob("*")) == [temporary_directory]


def test_unreadable_file_is_reported(cli):
    (cli.directory / "tap.yml").write_bytes("base_url: é".encode("latin-1"))
    cli.run_command("rest-builder", "--no-browser", "tap.yml").assert_failure("tap.yml", "UTF-8")

"""Settings that name a file."""

import pytest

from tap_rest import ConfigError, RestTap
from target_rest import RestTarget
from tests.support.handlers import serve_body


@pytest.mark.parametrize(
    ("setting_name", "config"),
    [
        pytest.param("debug_log", {"debug_log": "~no-such-user/log"}, id="debug-log"),
        pytest.param("tls.verify", {"tls": {"verify": "~no-such-user/ca"}}, id="tls-verify"),
    ],
)
def test_unknown_home_directory_error_names_the_setting(cli, setting_name, config):
    server = cli.start_server(serve_body([]))
    https_url = server.url.replace("http:", "https:")

    result = cli.run_tap(server, {}, base_url=https_url, **config)

    result.assert_failure(setting_name, "home directory", exit_code=2)


def test_python_api_accepts_path_objects_at_any_depth(cli):
    server = cli.start_server(serve_body([{"id": 1}]))
    (cli.directory / "token").write_text("file-secret")
    (cli.directory / "regions.json").write_text('["eu"]')
    config = {
        "base_url": server.url,
        "secret_files": {"token": cli.directory / "token"},
        "auth": {"type": "bearer", "token": "{{ secrets.token }}"},
        "sync_store": cli.directory / "sync.db",
    }
    stream = {"path": "/items/{{ each.region }}", "for_each": {"region": {"file": cli.directory / "regions.json"}}}

    with RestTap(config=config | {"streams": (stream,)}) as tap:
        records = list(tap.iter_records("items"))
    with RestTarget(config=config | {"streams": [{"path": "/items"}]}) as target:
        counts = target.write_records("items", records, primary_keys=["id"])

    assert records == [{"id": 1, "_each_region": "eu"}]
    assert counts.sent == 1
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer file-secret"}
    assert (cli.directory / "sync.db").exists()


def test_config_that_contains_itself_is_rejected():
    streams = []
    streams.append(streams)

    with pytest.raises(ConfigError, match="contains itself"):
        RestTap(config={"base_url": "https://api.example.com", "streams": streams})

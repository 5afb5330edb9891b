"""OAuth 2.0 against node-oidc-provider. Access tokens expire after three seconds, and refresh tokens are single-use."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from tests.support.client import ClientHarness
from tests.support.oauth2 import authorize_with_oidc_provider

STREAM = {"records": "items", "pagination": {"type": "next_url", "from": "next"}}
ALL_IDS = list(range(1, 251))
CONFIDENTIAL_CLIENT_IDS = ("basic", "post")
TOKEN_AGING_SECONDS = 1.8  # After this delay, the next run must refresh the access token.


@pytest.fixture
def provider():
    return SimpleNamespace(url=os.environ["OIDC_URL"])


def build_auth_config(client_id, **overrides):
    config = {"type": "oauth2", "token_url": f"{os.environ['OIDC_URL']}/token", "client_id": client_id}
    if client_id in CONFIDENTIAL_CLIENT_IDS:
        config["client_secret"] = os.environ["OIDC_CLIENT_SECRET"]
    return config | overrides


def build_slow_stream(delay_ms):
    return STREAM | {"params": {"delay_ms": delay_ms}}


def count_log_entries(text):
    return Path(os.environ["OIDC_LOG"]).read_text().count(text)


def run_login(cli, provider, auth, *, paste_redirect_url):
    """Run `--login`, and pass the redirect either on stdin or to the tap's loopback server."""
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        cli.env.pop(name, None)
    process = cli.start_plugin("tap-rest", provider, STREAM, "--login", auth=auth)
    authorization_url = next(line.strip() for line in process.stderr if line.startswith(provider.url))
    redirect_url = authorize_with_oidc_provider(provider.url, authorization_url)
    if paste_redirect_url:
        result = cli.wait_for_exit(process, f"{redirect_url}\n")
    else:
        assert "close this window" in requests.get(redirect_url).text
        result = cli.wait_for_exit(process)
    assert "Login succeeded" in result.assert_success().stderr


def test_long_sync_refreshes_tokens_before_they_expire(cli, provider):
    initial_token_count = count_log_entries("POST /token 200")
    initial_unauthorized_count = count_log_entries("GET /items 401")

    result = cli.run_tap(provider, build_slow_stream(500), auth=build_auth_config("post")).assert_success()

    assert result.get_ids() == ALL_IDS
    assert count_log_entries("POST /token 200") >= initial_token_count + 3
    assert count_log_entries("GET /items 401") == initial_unauthorized_count


def test_client_authenticates_with_basic_auth(cli, provider):
    auth = build_auth_config("basic", client_auth="basic", scopes="read")

    result = cli.run_tap(provider, STREAM, auth=auth).assert_success()

    assert result.get_ids() == ALL_IDS
    assert count_log_entries("POST /token 200 Basic") > 0


def test_client_authenticates_with_private_key_jwt(cli, provider):
    auth = build_auth_config("jwt", client_auth="private_key_jwt", private_key=os.environ["OIDC_PRIVATE_KEY"])

    result = cli.run_tap(provider, STREAM, auth=auth).assert_success()

    assert result.get_ids() == ALL_IDS


def test_invalid_client_secret_fails_after_one_token_request(provider):
    initial_failure_count = count_log_entries("POST /token 401")
    client = ClientHarness(provider.url, auth=build_auth_config("post", client_secret="not-the-secret"))

    errors = client.send_concurrently(4)

    assert all("invalid_client" in str(error) for error in errors)
    assert count_log_entries("POST /token 401") == initial_failure_count + 1


@pytest.mark.parametrize(
    ("client_id", "paste_redirect_url"),
    [
        pytest.param("public", False, id="public-client-loopback"),
        pytest.param("post", True, id="confidential-client-paste"),
    ],
)
def test_refresh_token_rotates_across_sequential_and_concurrent_runs(cli, provider, client_id, paste_redirect_url):
    auth = build_auth_config(
        client_id,
        authorize_url=f"{provider.url}/auth",
        scopes=["openid", "offline_access"],
        authorize_params={"prompt": "consent"},
    )
    cli.run_tap(provider, STREAM, auth=auth).assert_failure("--login")
    run_login(cli, provider, auth, paste_redirect_url=paste_redirect_url)
    initial_token_count = count_log_entries("POST /token 200")
    initial_rejection_count = count_log_entries("POST /token 400")

    for _ in range(3):
        time.sleep(TOKEN_AGING_SECONDS)
        result = cli.run_tap(provider, STREAM, auth=auth).assert_success()
        assert result.get_ids() == ALL_IDS
    assert count_log_entries("POST /token 200") >= initial_token_count + 3

    first_process = cli.start_plugin("tap-rest", provider, build_slow_stream(400), auth=auth)
    second_process = cli.start_process("tap-rest", "--config", "tap-rest.json")
    for process in (first_process, second_process):
        result = cli.wait_for_exit(process).assert_success()
        assert result.get_ids() == ALL_IDS
    assert count_log_entries("POST /token 400") == initial_rejection_count

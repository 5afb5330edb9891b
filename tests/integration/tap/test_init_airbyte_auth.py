"""A config that is converted from an Airbyte manifest authenticates as Airbyte does."""

from urllib.parse import parse_qs

import jwt
import pytest

from tests.support.airbyte import (
    SECRET,
    SECRET_INPUTS,
    build_option,
    build_stream,
    run_manifest,
    serve_record,
)


@pytest.fixture
def secret_variable(monkeypatch):
    monkeypatch.setenv("API_SECRET", SECRET)


@pytest.mark.usefixtures("secret_variable")
@pytest.mark.parametrize("is_in_query", [False, True])
def test_oauth_sends_the_token_request_of_airbyte(cli, is_in_query):
    server = cli.start_server(
        lambda request: {"session": {"ticket": "t0ken-value"}} if request.path == "/token" else {}
    )
    authenticator = {
        "type": "OAuthAuthenticator",
        "token_refresh_endpoint": f"{server.url}/token",
        "client_id": "app",
        "client_id_name": "appId",
        "refresh_token": "{{ config.secret }}",
        "refresh_token_name": "refreshToken",
        "scopes": ["read", "write"],
        "refresh_request_body": {"audience": "api", "grant_type": "ignored"},
        "access_token_name": "ticket",
        "send_refresh_request_as_query_params": is_in_query,
    }
    stream = build_stream(url=server.url, requester={"authenticator": authenticator})

    run_manifest(cli, stream, inputs=SECRET_INPUTS).assert_success()

    token_request, data_request = server.requests
    assert parse_qs(token_request.target.partition("?")[2] if is_in_query else token_request.body.decode()) == {
        "grant_type": ["refresh_token"],
        "appId": ["app"],
        "refreshToken": [SECRET],
        "scopes": ["read", "write"],
        "audience": ["api"],
    }
    assert data_request.headers["Authorization"] == "Bearer t0ken-value"


@pytest.mark.usefixtures("secret_variable")
def test_session_token_goes_only_to_the_streams_that_log_in(cli):
    server = cli.start_server(lambda request: {"auth": {"id": "t0ken-value"}} if request.path == "/login" else {})
    authenticator = {
        "type": "SessionTokenAuthenticator",
        "login_requester": {
            "url": f"{server.url}/login",
            "http_method": "POST",
            "request_body_data": {"password": "{{ config.secret }}"},
        },
        "session_token_path": ["auth", "id"],
        "expiration_duration": "PT1H",
        "request_authentication": {"type": "ApiKey", "inject_into": build_option("X-Session-Token", "header")},
    }
    private_stream = build_stream(url=server.url, requester={"authenticator": authenticator})

    run_manifest(cli, private_stream, build_stream("public", url=server.url), inputs=SECRET_INPUTS).assert_success()

    assert server.requests[0].form == {"password": SECRET}
    assert {request.path: request.headers["X-Session-Token"] for request in server.requests[1:]} == {
        "/items": "t0ken-value",
        "/public": None,
    }


@pytest.mark.usefixtures("secret_variable")
def test_jwt_has_the_claims_of_the_manifest(cli):
    server = cli.start_server(serve_record)
    authenticator = {
        "type": "JwtAuthenticator",
        "secret_key": "{{ config.secret }}",
        "algorithm": "HS256",
        "jwt_payload": {"iss": "app"},
        "additional_jwt_payload": {"version": "2"},
    }
    stream = build_stream(url=server.url, requester={"authenticator": authenticator})

    run_manifest(cli, stream, inputs=SECRET_INPUTS).assert_success()

    claims = jwt.decode(server.requests[0].headers["Authorization"], jwt.Key.load(SECRET, "HS256"))
    issued_at = claims["iat"]
    assert claims == {"iss": "app", "version": 2, "iat": issued_at, "nbf": issued_at, "exp": issued_at + 1200}

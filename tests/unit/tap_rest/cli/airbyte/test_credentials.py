"""The replacement of credentials that are written in a manifest."""

import pytest

from tests.support.airbyte import build_manifest, build_stream, convert_to_config, convert_to_text
from tests.support.tap_init import parse_yaml

KEY = "hunter2222hunter2222"


def build_auth(authenticator_type, **fields):
    return {"authenticator": {"type": authenticator_type, **fields}}


REQUESTERS_BY_LOCATION = {
    "bearer": build_auth("BearerAuthenticator", api_token="hunter2222"),
    "password": build_auth("BasicHttpAuthenticator", username="ann", password="hunter2222"),
    "username": build_auth("BasicHttpAuthenticator", username=KEY, password="X"),
    "fallback": build_auth("BearerAuthenticator", api_token=f"{{{{ config.get('token', '{KEY}') }}}}"),
    "suffix": build_auth("ApiKeyAuthenticator", header="Key", api_token=f"{{{{ config.user }}}}:{KEY}"),
    "header": {"request_headers": {"Authorization": "Bearer hunter2222"}},
    "key-header": {"request_headers": {"Ocp-Apim-Subscription-Key": KEY}},
    "encoded-header": {"request_headers": {"Authorization": "Basic {{ 'ann:hunter2222' | base64encode }}"}},
    "parameter": {"request_parameters": {"appid": KEY}},
    "parameter-text": {"request_parameters": '{"api_key": "hunter2222"}'},
    "body": {"request_body_json": {"auth": {"api_key": "hunter2222"}}},
    "nested-body": {"request_body_json": {"credentials": {"value": KEY}}},
    "json-text": {"request_body_json": f'{{"api_key": "{KEY}", "user": "{{{{ config.user }}}}"}}'},
    "graphql": {"request_body_json": {"query": f'{{ items(apiKey: "{KEY}") {{ id }} }}'}},
    "form-text": {"request_body_data": "a=1&password=hunter2222"},
    "xml": {"request_body_data": "<login><password>hunter2222</password></login>"},
    "query": {"path": "items?api_key=hunter2222&a=1"},
    "path": {"url_base": f"https://api.example.com/bot123:{KEY}"},
    "user-information": {"url_base": "https://ann:hunter2222@api.example.com"},
    "user-information-without-password": {"url_base": "https://hunter2222@api.example.com"},
}


@pytest.mark.parametrize("location", REQUESTERS_BY_LOCATION)
def test_credential_in_a_request_becomes_a_secret(tmp_path, location):
    text = convert_to_text(tmp_path, build_manifest(build_stream(requester=REQUESTERS_BY_LOCATION[location])))

    assert "hunter2222" not in text
    assert "Copy it from the manifest" in text
    assert parse_yaml(text)["secrets"]


@pytest.mark.parametrize("keyword", ["default", "const"])
def test_credential_in_the_spec_becomes_a_secret(tmp_path, keyword):
    stream = build_stream(requester=build_auth("BearerAuthenticator", api_token="{{ config.api_key }}"))
    manifest = build_manifest(stream, inputs={"api_key": {"type": "string", keyword: KEY}})

    assert convert_to_config(tmp_path, manifest)["secrets"] == {"api_key": "{{ env.API_KEY }}"}


def test_constants_that_are_not_credentials_are_kept(tmp_path):
    params = {"sort_key": "updated_at", "folder": "3f9a1c7e5b2d4f60a1", "code": "EUR"}
    headers = {"X-Algorithm": "AWS4-HMAC-SHA256"}
    stream = build_stream(requester={"request_parameters": params, "request_headers": headers})

    config = convert_to_config(tmp_path, build_manifest(stream))

    assert "secrets" not in config
    assert config["streams"][0]["params"] == params
    assert config["streams"][0]["headers"] == headers

"""Documents, their secrets, and the files that the builder may write."""

import json
import stat

import pytest
from dotenv import dotenv_values

from rest_builder.documents.document import MAX_FILE_BYTES, FileChangedError
from rest_builder.documents.edits import Edit
from rest_builder.documents.workspace import Workspace
from rest_core.errors import RestError
from rest_core.helpers.masking import mask_text

CONFIG = "base_url: https://example.com\nstreams: [{path: /items}]\n"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return Workspace(directory, tmp_path)


def open_text(workspace, text, name="shop.yml"):
    (workspace.directory / name).write_bytes(text.encode())
    return workspace.open_file(name)


@pytest.mark.parametrize(
    ("setting", "expected_setting"),
    [
        ("auth: {type: bearer, token: hunter22}", 'token: "{{ env.SHOP_TOKEN }}"'),
        ("auth: {type: api_key, name: k, value: hunter22}", 'value: "{{ env.SHOP_API_KEY }}"'),
        ("headers: {Authorization: Bearer hunter22}", '"Bearer {{ env.SHOP_AUTHORIZATION }}"'),
        ("params: {api_key: hunter22, sort_key: name}", '"{{ env.SHOP_API_KEY }}", sort_key: name'),
        ("params: {api_key: [hunter22], tags: [new]}", '["{{ env.SHOP_API_KEY }}"], tags: [new]'),
        ("defaults:\n  body:\n    password:\n      - [hunter22]", '- ["{{ env.SHOP_PASSWORD }}"]'),
        ("secrets: {pin: hunter22}", "{{ env.SHOP_PIN }}"),
        ("proxy: http://ann:hunter22@proxy.example", "http://ann:{{ env.SHOP_PROXY_PASSWORD }}@proxy.example"),
        ("proxy: ann:hunter22@proxy.example:80", "ann:{{ env.SHOP_PROXY_PASSWORD }}@proxy.example:80"),
        ("variables: {api_key: hunter22, region: eu}", '"{{ env.SHOP_API_KEY }}", region: eu'),
        ("auth: {type: class, path: 'a:B', options: {password: hunter22}}", "{{ env.SHOP_PASSWORD }}"),
        ("auth: {type: jwt, secret: '{{ env.PATH }}', claims: {api_key: hunter22}}", "{{ env.SHOP_API_KEY }}"),
        ("auth: {type: login, steps: [{path: /in, body: {password: hunter22}}]}", "{{ env.SHOP_PASSWORD }}"),
        ("defaults: {path: '/a?token=hunter22&b=1'}", "/a?token={{ env.SHOP_TOKEN }}&b=1"),
    ],
)
def test_literal_secret_moves_to_the_dotenv_file(workspace, setting, expected_setting):
    document = open_text(workspace, f"{CONFIG}{setting}\n")
    assert expected_setting in document.text
    assert "hunter22" not in document.text
    assert list(dotenv_values(".env").values()) == ["hunter22"]
    assert stat.S_IMODE(workspace.secret_store.path.stat().st_mode) == 0o600
    assert (document.problems, document.is_modified) == ([], True)


@pytest.mark.parametrize("value", ["[hunter22, hunter33]", "{kty: hunter22, d: hunter33}"], ids=["list", "object"])
def test_collection_in_a_secret_setting_is_not_shown(workspace, value):
    document = open_text(workspace, f"{CONFIG}auth: {{type: api_key, name: k, value: {value}}}\n")
    assert "hunter" not in document.text + repr(document.problems)
    assert list(dotenv_values(".env").values()) == ["hunter22", "hunter33"]


@pytest.mark.parametrize(
    "body",
    [
        pytest.param('{"page_token": "a", "sort_key": "b", "password": ""}', id="no-credential"),
        pytest.param('{"password": "{{ env.PATH }}", "api_key": "a{{ 1 }}"}', id="template-value"),
        pytest.param('{% set password = "a" %}password={{ password }}', id="inside-tag"),
        pytest.param('{% raw %}{"password": "a"}{% endraw %}', id="raw-block"),
        pytest.param("password=a&note={#1#}", id="comment-syntax"),
        pytest.param('{"password": "a"}\r\n', id="carriage-return"),
    ],
)
def test_text_body_without_a_movable_secret_is_unchanged(workspace, body):
    text = f"{CONFIG}defaults: {{body_format: text, body: {json.dumps(body)}}}\n"
    assert open_text(workspace, text).text == text


def test_ordinary_settings_are_not_secrets(workspace):
    text = f"{CONFIG}sync_store: a.db\nauth: {{type: oauth2, token_url: /t, values: {{access_token: $.t}}}}\n"
    assert open_text(workspace, text).text == text
    assert not workspace.secret_store.path.exists()


@pytest.mark.parametrize("secret", ["a'b\"c #d", "back\\slash\\", "two\nlines", "$HOME", "é😀", "a\\'b"])
def test_secret_is_stored_exactly_and_replaces_no_other(workspace, secret):
    workspace.secret_store.path.write_text("# Mine.\nSHOP_TOKEN=other")
    assert workspace.secret_store.add_secret(["shop", "token"], secret) == "SHOP_TOKEN_2"
    assert dotenv_values(".env") == {"SHOP_TOKEN": "other", "SHOP_TOKEN_2": secret}


def test_secret_that_the_commands_would_not_read_is_rejected(workspace, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "other")
    with pytest.raises(RestError, match="takes precedence"):
        workspace.secret_store.set_variable("SHOP_TOKEN", "hunter22")
    with pytest.raises(RestError, match="cannot store"):
        workspace.secret_store.set_variable("OTHER_TOKEN", "a${b}")


def test_save_keeps_line_endings_and_detects_another_writer(workspace):
    document = open_text(workspace, CONFIG.replace("\n", "\r\n"))
    document.apply_edits([Edit(("concurrency",), 2)])
    document.save()
    assert document.path.read_bytes().count(b"\r\n") == 3

    document.path.write_text(CONFIG)
    with pytest.raises(FileChangedError):
        document.save()
    assert document.path.read_text() == CONFIG


@pytest.mark.parametrize("prefix", ["", "\N{BYTE ORDER MARK}"])
def test_save_keeps_a_byte_order_mark(workspace, prefix):
    document = open_text(workspace, prefix + CONFIG)
    document.save()
    assert document.path.read_bytes() == (prefix + CONFIG).encode()


def test_errors_have_the_path_of_their_setting(workspace):
    document = open_text(workspace, "base_url: https://example.com\nstreams: [{path: /a, pagination: {size: x}}]\n")
    assert [problem.path for problem in document.problems] == [("streams", 0, "pagination", "size")]


@pytest.mark.parametrize(
    ("stream", "role"),
    [("{path: /a}", "tap"), ("{path: /a, batch: {size: 2}}", "target"), ("{path: '/a/{{ record.id }}'}", "target")],
)
def test_plugin_is_detected(workspace, stream, role):
    assert open_text(workspace, f"base_url: https://example.com\nstreams: [{stream}]\n").plugin.role == role


@pytest.mark.parametrize("name", ["../a.yml", "/tmp/a.yml", "link/a.yml", "a.sh", ".env", "a\0.yml", ""])
def test_only_config_files_in_the_working_directory_can_be_named(workspace, tmp_path, name):
    (workspace.directory / "link").symlink_to(tmp_path)
    with pytest.raises(RestError):
        workspace.resolve_new_path(name)


def test_file_over_the_size_limit_is_rejected(workspace):
    with pytest.raises(RestError, match="limit"):
        open_text(workspace, "#" * (MAX_FILE_BYTES + 1))


@pytest.mark.parametrize(
    "text",
    [
        "auth: {type: bearer, token: hunter22\n",
        "auth:\n  type: api_key\n  value: 'hunter22\n",
        "headers:\n\tAuthorization: Bearer hunter22\n",
        "tls:\n  key: |\n    hunter22\nstreams: [\n",
        "params: {api_key: [hunter22]\n",
        "params:\n  api_key:\n    - hunter22\nstreams: [\n",
        "defaults: {body: 'password=hunter22&user=ann'\n",
        "secrets:\n  pin: hunter22\nstreams: [\n",
        "proxy: http://ann:hunter22@proxy.example\nstreams: [\n",
        '{"auth": {"type": "api_key", "value": "hunter22"',
        "auth: {type: bearer, token: &token hunter22}\nvariables: {copy: *token}\n",
    ],
)
def test_text_whose_secret_cannot_be_moved_is_never_loaded(workspace, text):
    document = open_text(workspace, CONFIG)
    document.path.write_text(text)
    with pytest.raises(RestError, match="secret") as error:
        document.reload()
    assert "hunter22" not in str(error.value)
    assert (document.text, document.has_changed_on_disk()) == (CONFIG, True)


@pytest.mark.parametrize(
    "setting",
    [
        "auth: {type: bearer, token: {{ env.TOKEN }} x}",
        "auth: {type: oauth2, authorize_url: https://example.com, client_auth: basic, values: {access_token: $.t}}",
        "headers: {Authorization: 'Bearer {{ env.TOKEN }}'}",
        "params:\n  api_key:\n    - '{{ env.TOKEN }}'",
        "defaults: {path: '/a?token={{ env.TOKEN }}', pagination: {param: token}}",
    ],
)
def test_text_with_a_syntax_error_and_no_secret_is_loaded(workspace, setting):
    document = open_text(workspace, f"{setting}\nstreams: [\n")
    assert document.config is None
    assert setting in document.text


def test_credentials_in_the_dotenv_file_are_masked_although_no_config_uses_them(workspace):
    workspace.secret_store.path.write_text("OTHER_TOKEN=unused-secret\nREGION=northern\n")
    open_text(workspace, CONFIG)
    assert mask_text("unused-secret northern") == "*** northern"


def test_errors_of_merged_streams_have_the_index_in_the_text(workspace):
    base_streams = "[{path: /a, hidden: x}, {path: /b}]"
    (workspace.directory / "base.yml").write_text(f"base_url: https://example.com\nstreams: {base_streams}\n")
    document = open_text(workspace, "extends: base.yml\nstreams: [{path: /c, hidden: x}, {name: b, resume: x}]\n")
    expected_paths = [("extends",), ("streams", 1, "resume"), ("streams", 0, "hidden")]
    assert [problem.path for problem in document.problems] == expected_paths
    assert document.inherited_item_names == ["a"]

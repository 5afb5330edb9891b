"""`--init` generates configs that run without edits, for real servers and public OpenAPI documents."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rest_core.config.loader import validate_config
from rest_core.helpers.files import parse_json_or_yaml
from tap_rest.config import TapConfig
from target_rest.config import TargetConfig

PROJECT_ROOT = Path(__file__).parents[2]
TAP_CONFIG_PATH = "tap.yml"


def find_openapi_documents():
    if "SPECS_DIR" not in os.environ:
        return []
    return sorted(Path(os.environ["SPECS_DIR"]).glob("openapi/*"))


def get_required_env(name):
    """Return an environment variable, or skip the test if it is not set."""
    if not os.environ.get(name):
        pytest.skip(f"{name} is not set")
    return os.environ[name]


def run_generated_config(cli, *args):
    return cli.run_command("tap-rest", "--config", TAP_CONFIG_PATH, *args).assert_success()


def init_and_sync(cli, *init_args):
    init_result = cli.run_command("tap-rest", "--init", *init_args).assert_success()
    cli.write_file(TAP_CONFIG_PATH, init_result.stdout)
    return run_generated_config(cli)


def check_target_config(cli, config_text):
    return cli.run_command("target-rest", "--config", cli.write_file("target.yml", config_text), "--check")


@pytest.fixture
def shop_url(cli):
    """Start the demo's shop service, and set the variable from which a generated config reads its token."""
    cli.env["API_TOKEN"] = "shop-demo-token"
    command = [sys.executable, "-m", "examples.services", "shop", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=PROJECT_ROOT) as process:
        yield process.stdout.readline().strip()
        process.terminate()


@pytest.mark.parametrize(
    "resource",
    [
        pytest.param("items.json", id="json"),
        pytest.param("items.json?_shape=array&_nl=on", id="json-lines"),
        pytest.param("items.csv", id="csv"),
    ],
)
def test_datasette_config_syncs_incrementally(cli, resource):
    first_result = init_and_sync(cli, f"{get_required_env('DATASETTE_URL')}/shop/{resource}")
    second_result = run_generated_config(cli, "--state", cli.write_file("state.json", first_result.state))

    assert len(set(first_result.get_ids())) == 2500
    assert first_result.get_bookmark()
    assert second_result.get_records() == []


@pytest.mark.parametrize("stream_name", ["pages", "offset", "cursor"])
def test_drf_config_syncs_every_page(cli, stream_name):
    token = get_required_env("DRF_TOKEN")
    cli.env["API_KEY"] = f"Token {token}"
    auth = {"type": "api_key", "name": "Authorization", "value": cli.env["API_KEY"]}
    auth_config_path = cli.write_file("auth.json", {"auth": auth})

    result = init_and_sync(cli, f"{get_required_env('DRF_URL')}/{stream_name}/", "--config", auth_config_path)

    assert len(set(result.get_ids(stream_name))) >= 1050
    assert result.get_bookmark(stream_name)
    assert token not in (cli.directory / TAP_CONFIG_PATH).read_text()


@pytest.mark.parametrize("url_variable", ["CAP_V4_URL", "CAP_V2_URL"])
def test_odata_config_supports_sync_preview_and_replay(cli, url_variable):
    sync_result = init_and_sync(cli, get_required_env(url_variable), "--endpoint", "Orders")
    preview_result = run_generated_config(cli, "--preview")
    record_result = run_generated_config(cli, "--record", "recording")
    replay_result = run_generated_config(cli, "--replay", "recording")

    assert len(sync_result.get_records("Orders")) >= 2500
    assert sync_result.get_records("Customers") == []
    assert "Next request" in preview_result.stdout
    assert record_result.get_records("Orders") != []
    assert replay_result.get_records("Orders") == record_result.get_records("Orders")


def test_target_check_validates_an_odata_config_against_the_metadata(cli):
    init_args = ("--init", get_required_env("CAP_V4_URL"), "--endpoint", "Orders")
    config_text = cli.run_command("target-rest", *init_args).assert_success().stdout

    valid_result = check_target_config(cli, config_text)
    misspelled_result = check_target_config(cli, config_text.replace("Orders", "Ordrs"))

    assert "valid" in valid_result.assert_success().stdout
    assert misspelled_result.exit_code != 0
    assert "`Orders`" in misspelled_result.stderr


def test_demo_shop_endpoint_config_syncs_every_record(cli, shop_url):
    auth_config_path = cli.write_file("auth.json", {"auth": {"type": "bearer", "token": cli.env["API_TOKEN"]}})

    result = init_and_sync(cli, f"{shop_url}/customers", "--config", auth_config_path)

    assert len(set(result.get_ids("customers"))) == 1000
    assert result.get_bookmark("customers")


def test_demo_shop_openapi_config_syncs_every_record(cli, shop_url):
    result = init_and_sync(cli, f"{shop_url}/openapi.json")

    assert len(set(result.get_ids("customers"))) == 1000
    assert len(set(result.get_ids("orders"))) == 1000


@pytest.mark.parametrize("document_path", find_openapi_documents(), ids=lambda path: path.name)
@pytest.mark.parametrize(
    ("plugin_name", "model"),
    [pytest.param("tap-rest", TapConfig, id="tap"), pytest.param("target-rest", TargetConfig, id="target")],
)
def test_public_openapi_document_produces_a_valid_config(cli, monkeypatch, document_path, plugin_name, model):
    result = cli.run_command(plugin_name, "--init", str(document_path))

    if plugin_name == "target-rest" and document_path.name.startswith("pokeapi"):  # This API is read-only.
        result.assert_failure("no POST", exit_code=2)
        return
    config_text = result.assert_success().stdout
    header_comment = config_text.partition("\nbase_url")[0]
    for variable_name in re.findall(r"\bAPI_\w+", header_comment):
        monkeypatch.setenv(variable_name, "placeholder")
    config = validate_config(parse_json_or_yaml(config_text.encode(), "config.yml"), model)
    assert config.streams

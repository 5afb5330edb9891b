"""A converted config gives the same records as tap-rest-api-msdk itself, on Django REST framework and Datasette."""

import os
import subprocess

import pytest

from tests.support.result import CliResult

# The seeded rows. Other tests add later ones to the same table.
DRF_STREAM = {
    "name": "products",
    "params": {"updated_at__lt": "2025-01-01T00:00:00Z"},
    "records_path": "$.results[*]",
    "primary_keys": ["id"],
}
DRF_FILTER = {
    "replication_key": "updated_at",
    "source_search_field": "updated_at__gte",
    "source_search_query": "$last_run_date",
}
DATASETTE_STREAM = {"name": "rows", "path": "/shop/items.json", "primary_keys": ["id"]}
OBJECTS_STREAM = DATASETTE_STREAM | {"params": {"_shape": "objects", "_size": 500}, "records_path": "$.rows[*]"}
SETTINGS_BY_CASE = {
    "drf-page-number": {
        "pagination_request_style": "page_number_paginator",
        "next_page_token_path": "$.next",
        "streams": [DRF_STREAM | {"path": "/pages/", "except_keys": ["details_size"]}],
    },
    "drf-offset": {
        "pagination_request_style": "simple_offset_paginator",
        "pagination_response_style": "offset",
        "pagination_page_size": 400,
        "pagination_initial_offset": 0,
        "offset_records_jsonpath": "$.results",
        "store_raw_json_message": True,
        "streams": [DRF_STREAM | {"path": "/offset/"}],
    },
    "drf-next-url-incremental": {
        "pagination_response_style": "hateoas_body",
        "next_page_token_path": "$.next",
        "start_date": "2024-01-10T00:00:00Z",
        "streams": [DRF_STREAM | DRF_FILTER | {"path": "/cursor/"}],
    },
    "datasette-cursor": {
        "next_page_token_path": "$.next",
        "pagination_next_page_param": "_next",
        "streams": [OBJECTS_STREAM],
    },
    "datasette-next-url": {
        "pagination_response_style": "hateoas_body",
        "next_page_token_path": "$.next_url",
        "streams": [OBJECTS_STREAM | {"replication_key": "updated_at"}],
    },
}


@pytest.mark.parametrize("case", SETTINGS_BY_CASE)
def test_converted_config_gives_the_same_records(cli, install_tool, case):
    config = {"api_url": os.environ["DATASETTE_URL"], **SETTINGS_BY_CASE[case]}
    if case.startswith("drf"):
        cli.env["API_KEY"] = f"Token {os.environ['DRF_TOKEN']}"
        config |= {
            "api_url": os.environ["DRF_URL"],
            "auth_method": "api_key",
            "api_keys": {"Authorization": cli.env["API_KEY"]},
        }
    config_name = cli.write_file("msdk.json", config)
    msdk_command = install_tool("tap-rest-api-msdk==1.4.2", "setuptools==80.9.0", python="<3.12") / "tap-rest-api-msdk"
    process = subprocess.run([msdk_command, "--config", config_name], cwd=cli.directory, capture_output=True, text=True)
    original_messages = CliResult(process.returncode, process.stdout, process.stderr).assert_success().messages
    expected_records = [message["record"] for message in original_messages if message["type"] == "RECORD"]

    converted_text = cli.run_command("tap-rest", "--init", config_name).assert_success().stdout
    result = cli.run_command("tap-rest", "--config", cli.write_file("tap.yml", converted_text)).assert_success()

    records = result.get_records(config["streams"][0]["name"])
    assert len(expected_records) > 500
    assert records == expected_records

"""`--init` reads a file in any encoding that the file declares, such as the UTF-16 of Windows PowerShell."""

import json

import pytest

from rest_core.errors import ConfigError
from tests.support.airbyte import build_manifest, build_stream, serve_record
from tests.support.tap_init import generate_yaml

METADATA = """<?xml version="1.0" encoding="{encoding}"?>
<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0"><edmx:DataServices>
<Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="S">
<EntityType Name="T"><Key><PropertyRef Name="Id"/></Key><Property Name="Id" Type="Edm.Int32"/></EntityType>
<EntityContainer Name="C"><EntitySet Name="Cafés" EntityType="S.T"/></EntityContainer>
</Schema></edmx:DataServices></edmx:Edmx>"""


def generate_from_file(directory, text, encoding):
    path = directory / "source.txt"
    path.write_text(text, encoding=encoding)
    return generate_yaml(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_gives_the_same_config_as_in_utf8(tmp_path, encoding):
    text = json.dumps(build_manifest(build_stream("cafés")), ensure_ascii=False)

    assert generate_from_file(tmp_path, text, encoding) == generate_from_file(tmp_path, text, "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_curl_command_gives_the_same_config_as_in_utf8(cli, encoding):
    text = f"curl '{cli.start_server(serve_record).url}/items?city=Köln'"

    assert generate_from_file(cli.directory, text, encoding) == generate_from_file(cli.directory, text, "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
def test_odata_metadata_is_decoded_once(tmp_path, encoding):
    assert "Cafés" in generate_from_file(tmp_path, METADATA.format(encoding=encoding), encoding)


def test_truncated_utf16_file_is_a_config_error(tmp_path):
    path = tmp_path / "source.txt"
    path.write_bytes("streams: []".encode("utf-16")[:-1])

    with pytest.raises(ConfigError, match="invalid encoding"):
        generate_yaml(path)

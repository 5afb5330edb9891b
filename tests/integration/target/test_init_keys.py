"""A config from `target-rest --init` addresses a resource by the key that the API knows."""

from itertools import count

import pytest

from rest_core.helpers.files import parse_json_or_yaml
from rest_core.plugin import RestPlugin
from rest_core.scaffold.source import ScaffoldSource
from target_rest.cli.init import generate_config
from target_rest.config import TargetConfig
from tests.support.messages import build_messages
from tests.support.openapi import INTEGER, STRING, build_array, build_object, build_operation, write_document
from tests.support.server import MockResponse

LABEL = build_object(id=INTEGER, name=STRING)
NEW_LABEL = build_object(name=STRING)
METADATA = """<Edmx xmlns="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0"><DataServices>
<Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="S">
<EntityType Name="Label"><Key><PropertyRef Name="id"/></Key>
<Property Name="id" Type="Edm.Int32"><Annotation Term="Org.OData.Core.V1.Computed" Bool="true"/></Property>
<Property Name="name" Type="Edm.String"/></EntityType>
<EntityContainer Name="C"><EntitySet Name="labels" EntityType="S.Label"/></EntityContainer>
</Schema></DataServices></Edmx>"""
V2_METADATA = """<Edmx xmlns="http://schemas.microsoft.com/ado/2007/06/edmx" Version="1.0"><DataServices
xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata" m:DataServiceVersion="2.0">
<Schema xmlns="http://schemas.microsoft.com/ado/2008/09/edm" Namespace="S"
xmlns:a="http://schemas.microsoft.com/ado/2009/02/edm/annotation">
<EntityType Name="Label"><Key><PropertyRef Name="id"/></Key>
<Property Name="id" Type="Edm.Int32" a:StoreGeneratedPattern="Identity"/>
<Property Name="name" Type="Edm.String"/></EntityType>
<EntityContainer Name="C"><EntitySet Name="labels" EntityType="S.Label"/></EntityContainer>
</Schema></DataServices></Edmx>"""


def generate_yaml(location, *endpoint_globs):
    return generate_config(ScaffoldSource(str(location), {}, endpoint_globs, TargetConfig, RestPlugin.create_client))


def load_records(cli, config_text, *messages):
    config_path = cli.write_file("target.yml", config_text)
    cli.run_command("target-rest", "--config", config_path, stdin=sum(messages[1:], messages[0])).assert_success()


def get_writes(server):
    return [f"{request.method} {request.path}" for request in server.requests if request.method != "GET"]


def build_label_paths(create_operation):
    item_operations = {"patch": build_operation({}, body=NEW_LABEL), "delete": build_operation({})}
    return {"/labels": {"post": create_operation}, "/labels/{id}": item_operations}


@pytest.mark.parametrize(
    ("create_operation", "create_response"),
    [
        pytest.param(build_operation(LABEL, body=LABEL), {"id": 90}, id="shared-schema"),
        pytest.param(build_operation(build_object(label=LABEL), body=NEW_LABEL), {"label": {"id": 90}}, id="envelope"),
        pytest.param(build_operation(build_array(LABEL), body=build_array(NEW_LABEL)), [{"id": 90}], id="batch"),
        pytest.param(
            {"responses": {"201": {"headers": {"Location": {}}}}},
            MockResponse(b"", 201, {"Location": "/labels/90"}),
            id="location-header",
        ),
    ],
)
def test_update_and_delete_use_the_assigned_id(cli, create_operation, create_response):
    server = cli.start_server(lambda request: create_response if request.method == "POST" else {})
    text = generate_yaml(write_document(cli, build_label_paths(create_operation), server.url))
    records = [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}, {"id": 1, "_sdc_deleted_at": "2024-01-01"}]

    load_records(cli, text, build_messages(records, "labels"))

    assert get_writes(server) == ["POST /labels", "PATCH /labels/90", "DELETE /labels/90"]


def test_body_never_has_the_record_id(cli):
    server = cli.start_server(lambda request: {"id": 90})
    operation = build_operation(LABEL, body=LABEL)
    paths = {"/labels": {"post": operation}, "/labels/{id}": {"put": operation}}
    text = generate_yaml(write_document(cli, paths, server.url))
    records = [{"id": 1, "name": "a", "_sdc_sequence": 1}, {"id": 1, "name": None}, {"id": 1, "name": None}]

    load_records(cli, text, build_messages(records, "labels"))

    assert [request.json for request in server.requests] == [{"name": "a"}, {"id": 90, "name": None}]


def test_create_without_an_update_is_marked(cli):
    paths = {"/labels": {"post": build_operation(LABEL, body=LABEL)}, "/labels/{id}": {"delete": build_operation({})}}

    assert "To do: the API has no update" in generate_yaml(write_document(cli, paths))


def test_nested_route_looks_up_the_assigned_id_of_its_parent(cli):
    ids = count(90)
    server = cli.start_server(lambda request: {"id": next(ids)})
    create = {"post": build_operation(LABEL, body=NEW_LABEL)}
    text = generate_yaml(write_document(cli, {"/boards": create, "/boards/{id}/labels": create}, server.url))

    load_records(cli, text, build_messages([{"id": 5, "board_id": 1}], "labels"), build_messages([{"id": 1}], "boards"))

    assert get_writes(server) == ["POST /boards", "POST /boards/90/labels"]


@pytest.mark.parametrize(
    ("id_schema", "required", "expected_path"),
    [
        pytest.param(STRING, [], "/labels/{{ record.id }}", id="optional-string"),
        pytest.param(INTEGER, ["id"], "/labels/{{ record.id }}", id="required-number"),
        pytest.param(STRING | {"readOnly": True}, ["id"], "/labels/{{ stored.id }}", id="read-only"),
        pytest.param(
            STRING | {"description": "Assigned by the server."}, [], "/labels/{{ stored.id }}", id="described"
        ),
    ],
)
def test_record_id_is_used_only_if_the_create_accepts_it(cli, id_schema, required, expected_path):
    create_operation = build_operation({}, body=build_object(id=id_schema) | {"required": required})

    text = generate_yaml(write_document(cli, build_label_paths(create_operation)), "/labels/{id}")

    assert parse_json_or_yaml(text.encode(), "target.yml")["streams"][1]["path"] == expected_path


def test_update_without_a_create_is_marked(cli):
    text = generate_yaml(write_document(cli, {"/labels/{id}": {"patch": build_operation({}, body=NEW_LABEL)}}))

    assert "To do: this must be the API's own key" in text


@pytest.mark.parametrize(
    ("metadata", "entity"),
    [
        pytest.param(METADATA, {"id": 90}, id="v4"),
        pytest.param(V2_METADATA, {"d": {"id": 90}}, id="v2"),
    ],
)
def test_odata_update_uses_the_computed_key(cli, metadata, entity):
    def handle_request(request):
        return MockResponse(metadata, content_type="application/xml") if request.method == "GET" else entity

    server = cli.start_server(handle_request)
    text = generate_yaml(f"{server.url}/$metadata")

    load_records(cli, text, build_messages([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}], "labels"))

    assert get_writes(server) == ["POST /labels", "PATCH /labels(90)"]  # The mock rejects MERGE.


def test_url_of_an_action_is_not_requested(cli):
    server = cli.start_server(lambda request: {})

    assert "path: /unsubscribe" in generate_yaml(f"{server.url}/unsubscribe")
    assert server.requests == []

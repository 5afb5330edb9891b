"""Stream maps that name nested fields, in the target."""

from tests.support.messages import build_messages


def test_nested_field_is_not_sent(cli):
    api = cli.start_server(lambda request: {})
    messages = build_messages([{"id": 1, "profile": {"ssn": "000-00-0000", "city": "Oslo"}}])

    cli.run_target(api, {}, messages, stream_maps={"items": {"profile.ssn": None}}).assert_success()

    assert [request.json for request in api.requests] == [{"id": 1, "profile": {"city": "Oslo"}}]

"""`auth.type: jwt` and `secret_files`."""

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.server import MockResponse

SECRET = "a-shared-secret-of-at-least-32-bytes"
STREAMS = [{"path": "/items"}, {"path": "/others"}]


def serve_record(request):
    return [{"id": 1}]


def reject_account(request):
    return MockResponse({"message": f"denied: {request.headers['X-Account']}"}, status=403)


def get_tokens(server, header="Authorization"):
    return [request.headers[header].removeprefix("Bearer ") for request in server.requests]


def test_jwt_with_a_uuid_claim_is_signed_for_each_request(cli):
    server = cli.start_server(serve_record)
    claims = {"iss": "app", "jti": "{{ uuid() }}", "nbf": None}
    auth = {"type": "jwt", "secret": SECRET, "claims": claims, "lifetime": "2m"}

    cli.run_tap(server, STREAMS, auth=auth).assert_success()

    first, second = [jwt.decode(token, jwt.Key.load(SECRET, "HS256")) for token in get_tokens(server)]
    assert first.keys() == {"iss", "jti", "iat", "exp"}
    assert first["exp"] - first["iat"] == 120
    assert first["jti"] != second["jti"]


def test_jwt_is_signed_once_with_a_private_key(cli):
    server = cli.start_server(serve_record)
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    auth = {"type": "jwt", "private_key": pem.decode(), "token_headers": {"kid": "k1"}, "send": {"name": "X-Token"}}

    cli.run_tap(server, STREAMS, auth=auth).assert_success()

    [token] = set(get_tokens(server, "X-Token"))
    assert "exp" in jwt.decode(token, jwt.Key.load(key.public_key(), "ES256"))
    assert jwt.get_unverified_header(token)["kid"] == "k1"


def test_jwt_key_that_does_not_match_the_algorithm_is_a_config_error(cli):
    auth = {"type": "jwt", "secret": SECRET, "algorithm": "RS256"}

    result = cli.run_tap(cli.start_server(serve_record), STREAMS, auth=auth)

    result.assert_failure("cannot sign a JWT", exit_code=2)


def test_secret_file_is_sent_verbatim_and_masked(cli):
    server = cli.start_server(reject_account)
    path = cli.write_file("account", "hunter2{{ 1 }}\n")

    result = cli.run_tap(
        server,
        STREAMS[:1],
        secrets={"account": "{{ env.UNSET }}"},
        secret_files={"account": path},
        headers={"X-Account": "{{ secrets.account }}"},
    )

    result.assert_failure("denied")
    assert server.requests[0].headers["X-Account"] == "hunter2{{ 1 }}"
    assert "hunter2" not in result.stderr


def test_missing_secret_file_is_a_config_error(cli):
    result = cli.run_tap(cli.start_server(serve_record), STREAMS, secret_files={"account": "missing"})

    result.assert_failure("secret_files.account: cannot read the file", exit_code=2)

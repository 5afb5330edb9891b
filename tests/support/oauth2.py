"""Mock OAuth 2 token endpoints."""

import itertools
import threading
import time
from urllib.parse import urljoin

import requests

from tests.support.client import ClientHarness
from tests.support.handlers import serve_by_path
from tests.support.server import MockResponse

CLIENT_CREDENTIALS_AUTH = {"type": "oauth2", "token_url": "/token", "client_id": "app", "client_secret": "s+cret/="}


def serve_numbered_tokens():
    """Issue the access tokens `token-1`, `token-2` and so on."""
    token_numbers = itertools.count(1)
    return lambda request: {"access_token": f"token-{next(token_numbers)}"}


def start_token_server(cli, token_response=None, resource_response=None):
    """Start a server with a token endpoint at `/token`. By default, it issues numbered tokens."""
    token_handler = token_response or serve_numbered_tokens()
    return cli.start_server(serve_by_path({"/token": token_handler}, default=resource_response or {}))


def get_token_requests(server):
    """Return the requests that `server` received at its token endpoint."""
    return [request for request in server.requests if request.path == "/token"]


class RotatingTokenServer:
    """An API on which each refresh token is valid once, and only the latest access token is valid.

    Attributes:
        issued_count: The number of token pairs issued. The valid refresh token is `refresh-<issued_count>`.
        token_issued: Set when a token is rotated, before the response is sent.
        latency_seconds: The delay between rotating a token and sending the response.
        response_overrides: Fields that replace those of each token response.
    """

    def __init__(self, cli):
        self.issued_count = 0
        self.token_issued = threading.Event()
        self.latency_seconds = 0
        self.response_overrides = {}
        self.store_directory = cli.directory / "tokens"
        self.server = cli.start_server(serve_by_path({"/token": self._rotate_token}, default=self._serve_resource))
        self.auth_config = {
            "type": "oauth2",
            "token_url": "/token",
            "refresh_token": "refresh-0",
            "store": str(self.store_directory),
        }

    def create_client(self, elapsed_hours=0, **auth_overrides):
        """Return a client whose clock is `elapsed_hours` ahead. Access tokens are valid for one hour."""
        client = ClientHarness(self.server.url, auth=self.auth_config | auth_overrides)
        client.authenticator.clock = lambda: time.time() + elapsed_hours * 3600
        return client

    def _serve_resource(self, request):
        is_authorized = request.headers["Authorization"] == f"Bearer access-{self.issued_count}"
        return MockResponse({}, 200 if is_authorized else 401)

    def _rotate_token(self, request):
        if request.form["refresh_token"] != f"refresh-{self.issued_count}":
            return MockResponse({"error": "invalid_grant"}, 400)
        self.issued_count += 1
        self.token_issued.set()
        time.sleep(self.latency_seconds)
        return {
            "access_token": f"access-{self.issued_count}",
            "refresh_token": f"refresh-{self.issued_count}",
            "expires_in": 3600,
            **self.response_overrides,
        }


def authorize_with_oidc_provider(provider_url, authorization_url):
    """Submit the provider's login and consent forms, and return the URL of the final redirect."""
    session = requests.Session()
    forms = iter([{"prompt": "login", "login": "a", "password": "b"}, {"prompt": "consent"}])
    url = authorization_url
    while url.startswith(f"{provider_url}/"):
        if "/interaction/" in url:
            response = session.post(url, data=next(forms), allow_redirects=False)
        else:
            response = session.get(url, allow_redirects=False)
        url = urljoin(url, response.headers["Location"])
    return url

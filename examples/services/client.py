"""Starts a sample service in a subprocess, and provides an HTTP client for it."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from examples.services import crm, shop
from examples.services.database import MAX_PAGE_SIZE

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
REQUEST_TIMEOUT_SECONDS = 60
DEFAULT_PORTS = {"shop": 8001, "crm": 8002}
AUTH_HEADERS = {"shop": {"Authorization": f"Bearer {shop.ACCESS_TOKEN}"}, "crm": {"X-Api-Key": crm.API_KEY}}

type Record = dict[str, Any]


@dataclass
class ServiceClient:
    """An authenticated client for the service at `url`."""

    url: str
    session: requests.Session

    def send_request(self, method: str, path: str, **request_options: Any) -> Any:
        """Send a request and return the JSON body of the response, or None if it has no body.

        Raises:
            requests.HTTPError: If the response has an error status.
        """
        response = self.session.request(method, self.url + path, timeout=REQUEST_TIMEOUT_SECONDS, **request_options)
        response.raise_for_status()
        return response.json() if response.content else None

    def fetch_records(self, path: str) -> list[Record]:
        """Return the records from every page of a list endpoint."""
        records = []
        cursor: int | None = 0
        while cursor is not None:
            page = self.send_request("GET", path, params={"cursor": cursor, "limit": MAX_PAGE_SIZE})
            records.extend(page["data"])
            cursor = page["next_cursor"]
        return records


@contextmanager
def run_service(name: str, port: int = 0, *, start_new_session: bool = False) -> Iterator[ServiceClient]:
    """Run the service `shop` or `crm` for the duration of the context, by default on a free port.

    With `start_new_session`, the service does not receive the terminal's signals.
    """
    command = [sys.executable, "-m", "examples.services", name, "--port", str(port)]
    with (
        subprocess.Popen(
            command, cwd=PROJECT_DIRECTORY, stdout=subprocess.PIPE, text=True, start_new_session=start_new_session
        ) as process,
        requests.Session() as session,
    ):
        try:
            assert process.stdout is not None
            url = process.stdout.readline().strip()
            if not url:
                sys.exit(f"Service {name!r} failed to start.")
            session.headers.update(AUTH_HEADERS[name])
            session.trust_env = False  # Loopback requests must not go through a proxy.
            yield ServiceClient(url, session)
        finally:
            process.terminate()

"""Serve the shop or the CRM on 127.0.0.1, with newly seeded data. The OpenAPI document is at /openapi.json."""

import argparse
import socket

import uvicorn

from examples.services import crm, shop
from examples.services.client import DEFAULT_PORTS

APPS = {"shop": shop.app, "crm": crm.app}


def main() -> None:
    """Print the service's base URL, and serve it until the process is stopped."""
    parser = argparse.ArgumentParser(prog="python -m examples.services", description=__doc__)
    parser.add_argument("name", choices=APPS)
    parser.add_argument("--port", type=int, help="default: 8001 for the shop, 8002 for the CRM; 0 selects a free port")
    arguments = parser.parse_args()

    port = DEFAULT_PORTS[arguments.name] if arguments.port is None else arguments.port
    server = uvicorn.Server(uvicorn.Config(APPS[arguments.name], log_level="warning"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _, bound_port = listener.getsockname()
        print(f"http://127.0.0.1:{bound_port}", flush=True)
        server.run([listener])


if __name__ == "__main__":
    main()

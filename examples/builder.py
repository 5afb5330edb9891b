"""`make builder`: start the shop and the CRM, and open the builder in a directory of its own."""

import signal
import subprocess
import sys

from examples.demo import exit_on_signal
from examples.services import crm, shop
from examples.services.client import DEFAULT_PORTS, PROJECT_DIRECTORY, run_service

WORKING_DIRECTORY = PROJECT_DIRECTORY / "build" / "builder"


def main() -> None:
    """Run the builder, with this program's arguments, until it is interrupted."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, exit_on_signal)
    WORKING_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # The ports are fixed, so that the saved configs still work after a restart.
    with (
        run_service("shop", DEFAULT_PORTS["shop"], start_new_session=True) as shop_client,
        run_service("crm", DEFAULT_PORTS["crm"], start_new_session=True) as crm_client,
    ):
        print(f"Shop: {shop_client.url}/customers, with the bearer token {shop.ACCESS_TOKEN}")
        print(f"CRM:  {crm_client.url}/openapi.json, with the header X-Api-Key: {crm.API_KEY}")
        print(f"Files are saved in {WORKING_DIRECTORY.relative_to(PROJECT_DIRECTORY)}", flush=True)
        with subprocess.Popen([sys.executable, "-m", "rest_builder", *sys.argv[1:]], cwd=WORKING_DIRECTORY) as process:
            # Only the builder handles Ctrl-C, because it continues if there are unsaved edits.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                sys.exit(process.wait())
            finally:
                process.terminate()


if __name__ == "__main__":
    main()

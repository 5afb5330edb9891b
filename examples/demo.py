"""`make demo`: run the pipeline in meltano.yml from the shop to the CRM four times, and show what each run changes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

from rich.console import Console
from rich.markup import escape
from rich.padding import Padding
from rich.table import Table

from examples.services import crm, shop
from examples.services.client import PROJECT_DIRECTORY, Record, ServiceClient, run_service

CUSTOMER_UPDATES = {7: {"plan": "team"}, 42: {"city": "Reykjavík"}, 500: {"email": "willow at example.com"}}
DELETED_CUSTOMER_ID = 99
TABLE_COLUMNS = ("id", "company", "email", "city", "tier")
MAX_TABLE_ROWS = 3

console = Console(highlight=False)


class Demo:
    """Runs Meltano against the two sample services, and prints the result of each run."""

    def __init__(
        self, meltano_executable: Path, shop_client: ServiceClient, crm_client: ServiceClient, state_directory: Path
    ) -> None:
        self.meltano_executable = meltano_executable
        self.shop_client = shop_client
        self.crm_client = crm_client
        self.environment = os.environ | {
            "TAP_REST_BASE_URL": shop_client.url,
            "TAP_REST_AUTH_TOKEN": shop.ACCESS_TOKEN,
            "TARGET_REST_BASE_URL": crm_client.url,
            "TARGET_REST_AUTH_VALUE": crm.API_KEY,
            # The services start with new data, so the state and the store of an earlier demo must not apply.
            "MELTANO_STATE_BACKEND_URI": state_directory.as_uri(),
            "TAP_REST_SYNC_STORE": str(state_directory / "shop.db"),
            "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
            "MELTANO_CLI_DISABLE_VERSION_CHECK": "true",
        }

    def run(self) -> None:
        """Install the plugins, and run an initial sync and three incremental syncs."""
        print_heading("Two services, and the plugins in meltano.yml")
        customers = self.shop_client.fetch_records("/customers")
        contacts = self.crm_client.fetch_records("/contacts")
        print_indented(f"Shop  {self.shop_client.url}  {len(customers):,} customers")
        print_indented(f"CRM   {self.crm_client.url}  {len(contacts):,} contacts\n")
        self._run_meltano("install")

        print_heading("The first run syncs every customer")
        self._run_pipeline()

        print_heading(f"After {len(CUSTOMER_UPDATES)} customers are updated, the second run syncs only those")
        self._update_customers()
        self._run_pipeline()

        print_heading("After a customer is deleted, the third run deletes its contact")
        self._delete_customer()
        self._run_pipeline()

        print_heading("With no further changes, the fourth run sends no records")
        self._run_pipeline()
        console.print("\nThe two `config` blocks in [bold]meltano.yml[/] define the entire pipeline.")

    def _update_customers(self) -> None:
        for customer_id, update in CUSTOMER_UPDATES.items():
            self.shop_client.send_request("PATCH", f"/customers/{customer_id}", json=update)
            body = json.dumps(update, ensure_ascii=False)
            print_indented(f"[dim]PATCH /customers/{customer_id:<3}[/]  {escape(body)}")
        console.print()

    def _delete_customer(self) -> None:
        path = f"/customers/{DELETED_CUSTOMER_ID}"
        self.shop_client.send_request("DELETE", path)
        print_indented(f"[dim]DELETE {path}[/]\n")

    def _run_meltano(self, *arguments: str) -> None:
        print_indented(f"[cyan]$ meltano {' '.join(arguments)}[/]")
        start_time = time.monotonic()
        with console.status(""):
            result = subprocess.run(
                [self.meltano_executable, *arguments],
                cwd=PROJECT_DIRECTORY,
                env=self.environment,
                capture_output=True,
                text=True,
            )
        if result.returncode:
            sys.exit(result.stdout + result.stderr)
        print_indented(f"[dim]done in {time.monotonic() - start_time:.1f} s[/]")

    def _run_pipeline(self) -> None:
        """Run the pipeline, and report its effect from the CRM and the errors files rather than from its log."""
        previous_contacts = {contact["id"]: contact for contact in self.crm_client.fetch_records("/contacts")}
        previous_errors_files = find_errors_files()

        self._run_meltano("run", "tap-rest", "target-rest")

        contacts = self.crm_client.fetch_records("/contacts")
        written_contacts = [contact for contact in contacts if contact != previous_contacts.get(contact["id"])]
        deleted_ids = previous_contacts.keys() - {contact["id"] for contact in contacts}
        deleted_contacts = [previous_contacts[contact_id] for contact_id in sorted(deleted_ids)]
        print_indented(f"\n[bold green]{len(written_contacts):,} contacts written, {len(deleted_contacts)} deleted[/]")
        if written_contacts or deleted_contacts:
            print_contacts(written_contacts + deleted_contacts, previous_contacts)
        for path in sorted(find_errors_files() - previous_errors_files):
            print_rejected_records(path)


def find_errors_files() -> set[Path]:
    """Return the errors (dead-letter) files that target-rest has written in the project."""
    return set(PROJECT_DIRECTORY.glob("errors/*"))


def print_heading(heading: str) -> None:
    """Print the title of a step."""
    console.print(f"\n[bold]{heading}[/]\n")


def print_indented(content: str | Table) -> None:
    """Print Rich markup or a table, indented under the current heading."""
    console.print(Padding(content, (0, 0, 0, 2), expand=False))


def print_contacts(contacts: list[Record], previous_contacts: dict[int, Record]) -> None:
    """Print the first `contacts` as a table, highlighting values that differ from `previous_contacts`."""
    table = Table(*TABLE_COLUMNS, box=None, header_style="dim", pad_edge=False)
    for contact in contacts[:MAX_TABLE_ROWS]:
        previous_contact = previous_contacts.get(contact["id"], contact)
        cells = []
        for column in TABLE_COLUMNS:
            style = "none" if contact[column] == previous_contact[column] else "bold yellow"
            cells.append(f"[{style}]{escape(str(contact[column]))}")
        table.add_row(*cells)
    if len(contacts) > MAX_TABLE_ROWS:
        table.add_row("…", f"[dim]{len(contacts) - MAX_TABLE_ROWS:,} more")
    print_indented(table)


def print_rejected_records(errors_path: Path) -> None:
    """Print each record in an errors file, with the reason for its rejection."""
    messages = [json.loads(line) for line in errors_path.read_text(encoding="utf-8").splitlines()]
    records = [message["record"] for message in messages if message["type"] == "RECORD"]
    print_indented(f"\n[bold red]{len(records)} rejected[/], and saved in {errors_path.relative_to(PROJECT_DIRECTORY)}")
    for record in records:
        error_message = record["_sdc_error"]["message"]
        print_indented(escape(f"customer {record['id']}, with the email {record['email']!r}:\n{error_message}"))
    print_indented("[dim]This dead-letter file is a Singer stream: fix the record and pipe it into target-rest.")


def exit_on_signal(signal_number: int, _frame: FrameType | None) -> None:
    """Raise `SystemExit`, so that the context managers stop the services."""
    sys.exit(128 + signal_number)


def main() -> None:
    """Start both services and run the demo."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meltano", type=Path, required=True, help="path of the Meltano executable")
    meltano_executable = parser.parse_args().meltano.absolute()

    signal.signal(signal.SIGINT, exit_on_signal)
    signal.signal(signal.SIGTERM, exit_on_signal)
    with (
        run_service("shop") as shop_client,
        run_service("crm") as crm_client,
        TemporaryDirectory() as state_directory,
    ):
        Demo(meltano_executable, shop_client, crm_client, Path(state_directory)).run()


if __name__ == "__main__":
    main()

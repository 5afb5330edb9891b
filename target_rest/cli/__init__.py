"""The `target-rest` command line: its options, and the handler of each."""

import logging
import os
import sys
from functools import partial
from typing import IO, Any, NoReturn

import click

from rest_core.cli_options import build_shared_options
from rest_core.config.loader import RawConfig
from rest_core.errors import RestError
from rest_core.plugin import CommandHandlers, Flags
from target_rest.reader import ReadFunction
from target_rest.target import RestTarget
lazy from target_rest.cli.check import run_check
lazy from target_rest.cli.init import run_init
lazy from target_rest.cli.plan import run_plan
lazy from target_rest.cli.preview import run_preview

# `\b` prevents click from rewrapping the paragraph.
_HELP_EPILOG = """\b
Example:
  target-rest --init https://api.example.com/contacts > target.yml
  tap-rest --config tap.yml | target-rest --config target.yml --dry-run
  tap-rest --config tap.yml | target-rest --config target.yml > state.json
"""

logger = logging.getLogger("target-rest")


def run_cli() -> NoReturn:
    """Run `target-rest` and exit the process."""
    # The lambdas defer each lazy import until its option is used.
    handlers = CommandHandlers[RestTarget](
        add_options=_add_options,
        init=lambda user_config, flags, create_client: run_init(user_config, flags, create_client),
        create_plugin=_create_target,
        check=lambda target: run_check(target),
        run=_run_target,
    )
    RestTarget.main(handlers)


def _add_options(command: click.Command) -> None:
    command.epilog = _HELP_EPILOG
    command.params += [
        *build_shared_options(),
        click.Option(
            ["--preview"],
            is_flag=True,
            help="Send only the first record, after confirmation, and show the request and the response.",
        ),
        click.Option(["--yes"], is_flag=True, help="With --preview: skip the confirmation."),
        click.Option(["--dry-run"], is_flag=True, help="Print the requests to standard error instead of sending them."),
        click.Option(
            ["--plan"], is_flag=True, help="Print how many records each route would send, skip or delete, with samples."
        ),
        click.Option(
            ["--resend-unknown"],
            is_flag=True,
            help="Also send the records that the API may already have, and replayed records that are outdated.",
        ),
        click.Option(
            ["--delete-missing"],
            is_flag=True,
            help="Read no input, and delete the keys in sync_store that the last run lacked.",
        ),
    ]


def _create_target(user_config: RawConfig, flags: Flags) -> RestTarget:
    if flags["dry_run"] or flags["plan"]:
        user_config = user_config | {"dry_run": True}
    return RestTarget(config=user_config)


def _run_target(target: RestTarget, flags: Flags) -> None:
    if flags["plan"]:
        plan_input = None if flags["delete_missing"] else _create_input_reader(flags["file_input"])
        run_plan(target, plan_input, resend_unknown=flags["resend_unknown"])
        return
    if flags["delete_missing"]:
        target.delete_missing(resend_unknown=flags["resend_unknown"])
        return
    read_input = _create_input_reader(flags["file_input"])
    if flags["preview"]:
        run_preview(target, read_input, is_confirmed=flags["yes"])
    else:
        target.run_pipeline(read_input, resend_unknown=flags["resend_unknown"])


def _create_input_reader(input_file: IO[Any] | None) -> ReadFunction:
    """Return an unbuffered read function for the `--input` file, or else for stdin."""
    if input_file is None:
        input_file = sys.stdin
    if input_file is None:
        raise RestError("Standard input is closed. Pipe a tap into this command, or pass a file with --input")
    file_descriptor = input_file.fileno()
    if os.isatty(file_descriptor):
        logger.warning("Reading Singer messages from the terminal. To load a tap's records, pipe it into this command")
    return partial(os.read, file_descriptor)

"""The `tap-rest` command line: the standard Singer options, and the tap's own."""

from pathlib import Path
from typing import Any, NoReturn

import click

from rest_core.cli_options import build_shared_options
from rest_core.helpers.json import dumps
from rest_core.plugin import CommandHandlers, Flags
from tap_rest.cli.input_files import read_catalog, read_state
from tap_rest.tap import RestTap
lazy from tap_rest.cli.call import run_call
lazy from tap_rest.cli.check import run_check
lazy from tap_rest.cli.export import open_export_directory, run_export
lazy from tap_rest.cli.init import run_init
lazy from tap_rest.cli.preview import run_preview

# click does not rewrap a paragraph that starts with a backspace character.
_HELP_EXAMPLES = """\b
Examples:
  Generate a config, preview the first page, then sync:
    tap-rest --init https://api.example.com/orders > tap.yml
    tap-rest --config tap.yml --preview
    tap-rest --config tap.yml > orders.jsonl
"""


def run_cli() -> NoReturn:
    """Run `tap-rest` and exit the process."""
    # The lambdas defer the lazy imports until their option is used.
    handlers = CommandHandlers[RestTap](
        add_options=_add_options,
        init=lambda raw_config, flags, create_client: run_init(raw_config, flags, create_client),
        create_plugin=_create_tap,
        check=lambda tap: run_check(tap),
        run=_run_tap,
    )
    RestTap.main(handlers)


def _add_options(command: click.Command) -> None:
    command.epilog = _HELP_EXAMPLES
    for option in command.params:
        if option.name in ("discover", "test"):  # `_run_tap` handles these in place of the SDK's callbacks.
            option.callback = None
            option.expose_value = True
        elif option.name in ("state", "catalog"):
            option.type = click.File("rb")

    command.params += [
        *build_shared_options(),
        click.Option(
            ["--stream"],
            metavar="NAME",
            multiple=True,
            help="Run only the streams that match this name or glob pattern. Repeatable.",
        ),
        click.Option(
            ["--export"],
            type=click.Path(),
            callback=_parse_export_path,
            metavar="DIR",
            help="Write Parquet files and the state to DIR, in place of Singer messages. A rerun continues from there.",
        ),
        click.Option(
            ["--preview"],
            is_flag=False,
            flag_value="",
            metavar="[STREAM]",
            help="Show a stream's first request, response and records, and its next request.",
        ),
        click.Option(["--yes"], is_flag=True, help="With --init: confirm that the POST of a curl command only reads."),
        click.Option(["--call"], metavar="STREAM", help="Send a stream's first request and print the response body."),
        click.Option(
            ["--select"],
            metavar="SELECTOR",
            help="With --call: output only this part of the response, such as header:ETag.",
        ),
        click.Option(["--include"], is_flag=True, help="With --call: print the status code and the headers first."),
        click.Option(
            ["--output"],
            type=click.Path(dir_okay=False),
            metavar="FILE",
            help="With --call: write the output to this file.",
        ),
    ]


def _parse_export_path(context: click.Context, option: click.Parameter, value: str | None) -> Path | None:
    """Reject an empty value, such as that of an unset shell variable, which `Path` would read as `.`."""
    if value == "":
        raise click.BadParameter("the path is empty. Pass `.` for the working directory")
    return None if value is None else Path(value)


def _create_tap(raw_config: dict[str, Any], flags: Flags) -> RestTap:
    state = read_state(flags["state"])
    if flags["export"]:
        if flags["test"] != "disabled":
            raise click.UsageError("--export and --test cannot be combined")
        directory = open_export_directory(flags["export"])
        if state is None:
            state = directory.read_state()
    if flags["stream"] and (flags["test"] == "schema" or flags["preview"]):
        raise click.UsageError("--stream cannot be combined with --test=schema or --preview STREAM")
    catalog = read_catalog(flags["catalog"])
    return RestTap(config=raw_config, state=state, catalog=catalog, stream_patterns=flags["stream"])


def _run_tap(tap: RestTap, flags: Flags) -> None:
    if flags["preview"] is not None:
        run_preview(tap, flags["preview"])
    elif flags["call"] is not None:
        run_call(tap, flags["call"], flags["select"], flags["output"], include_headers=flags["include"])
    elif flags["export"]:
        run_export(tap, flags["export"])
    elif flags["discover"]:
        _write_catalog(tap)
    elif flags["test"] == "disabled":  # The SDK's value when `--test` is absent.
        tap.sync_streams(tap.selected_stream_names)
    elif flags["test"] == "schema":
        _write_schemas(tap)
    elif flags["stream"]:
        tap.sync_streams(tap.selected_stream_names, max_records=1)
    else:  # `--test` emits one record of every stream, selected or not.
        tap.sync_streams(tap.stream_definitions, max_records=1)


def _write_catalog(tap: RestTap) -> None:
    """Run discovery, and write the catalog one entry at a time so that it is never in memory as a whole."""
    tap.infer_schemas()
    tap.writer.write_bytes(b'{"streams":[')
    separator = b""
    for definition in tap.stream_definitions.values():
        entry = definition.build_catalog_entry()
        tap.writer.write_bytes(separator + dumps(entry.to_dict()))
        separator = b","
    tap.writer.write_bytes(b"]}\n")


def _write_schemas(tap: RestTap) -> None:
    """Run discovery, and write the SCHEMA message of every stream."""
    tap.infer_schemas()
    for definition in tap.stream_definitions.values():
        emitter = definition.create_emitter(tap.writer)
        emitter.finish_scan()

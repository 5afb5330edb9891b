"""`--export`: syncs the selected streams into a directory of Parquet files."""

from contextlib import closing
from pathlib import Path

import click

from rest_core.helpers.import_utils import require_extra
from rest_core.helpers.json import Record
from tap_rest.output.export.directory import ExportDirectory
from tap_rest.tap import RestTap
lazy from tap_rest.output.export.writer import ExportWriter

# Each commit ends the current files, so the interval between commits doubles up to this limit.
MAX_COMMIT_INTERVAL_SECONDS = 60

_DIRECTORY_KEY = "singer-rest.export"  # The key of the locked directory in `click.Context.meta`.


def open_export_directory(path: Path) -> ExportDirectory:
    """Return the export directory, which stays locked until the command ends.

    Raises:
        RestError: If pyarrow is not installed, or the directory is in use or cannot be written.
    """
    click_context = click.get_current_context()
    if _DIRECTORY_KEY not in click_context.meta:
        require_extra("parquet", "pyarrow", "--export")
        click_context.meta[_DIRECTORY_KEY] = click_context.with_resource(ExportDirectory(path))
    directory: ExportDirectory = click_context.meta[_DIRECTORY_KEY]
    return directory


def run_export(tap: RestTap, path: Path) -> None:
    """Sync the selected streams into the directory at `path`.

    Raises:
        RestError: If a stream fails, or the directory cannot be written.
    """
    state_store = tap.state_store
    writer = ExportWriter(
        open_export_directory(path), state_store.to_dict(), tap.stream_configs, tap.flattening_separator
    )

    def commit_state(message: Record) -> None:
        writer.write_message(message)
        interval_seconds = 2 * state_store.min_emit_interval_seconds
        state_store.min_emit_interval_seconds = min(interval_seconds, MAX_COMMIT_INTERVAL_SECONDS)

    tap.writer = writer
    state_store.write_message = commit_state
    with closing(writer):
        tap.sync_streams(tap.selected_stream_names)

"""The entry point of the `rest-builder` command."""

import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click

from rest_core._version import __version__
from rest_core.errors import RestError
lazy from rest_builder.server import serve

_MISSING_EXTRA_MESSAGE = (
    "rest-builder requires the `builder` extra. In a clone of singer-rest, run: pip install '.[builder]'"
)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port to listen on. Default: any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@click.version_option(__version__)
def main(paths: tuple[Path, ...], port: int, *, no_browser: bool) -> None:
    """Edit and test configs for tap-rest and target-rest in a browser."""
    if find_spec("nicegui") is None:
        raise click.ClickException(_MISSING_EXTRA_MESSAGE)
    # The server raises the signal again after it has stopped. The default handler would skip the cleanup.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # The terminal is closed.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        with suppress(KeyboardInterrupt):
            serve(paths, port, open_browser=not no_browser)
    except RestError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()

"""The base class of the tap and the target, which connects the SDK to the config, the client and the process."""

import gc
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self, override

import click
from msgspec import Struct
from singer_sdk import metrics
from singer_sdk.about import AboutInfo
from singer_sdk.plugin_base import PluginBase, _plugin_log_level
from urllib3.exceptions import InsecureRequestWarning

from rest_core.auth import create_authenticator
from rest_core.cli_options import start_recording_or_replay, validate_flags
from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import RawConfig, load_settings
from rest_core.console.logging import configure_logging, is_interactive_terminal
from rest_core.console.progress_log import log_progress
from rest_core.errors import ConfigError, RestError
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.threads import join_threads
from rest_core.http.client import ClientFactory, HttpClient
from rest_core.monitoring.statistics import RunStatistics, StreamCountsGetter
from rest_core.signals import SignalInterrupt, forced_exit_hooks, install_signal_handlers
lazy from rest_core.auth.browser_login import run_browser_login
lazy from rest_core.config.introspection import build_about_schema
lazy from rest_core.console.progress import show_progress
lazy from rest_core.monitoring.summary_file import SummaryFile, report_setup_failure
lazy from rest_core.sync_store.store import open_sync_store

type Flags = Mapping[str, Any]

_CLIENT_FACTORY_KEY = "singer-rest.client"  # The key of the command's client factory in `click.Context.meta`.
# These options move no records, so they leave `summary_file` as the last run wrote it.
_INSPECTION_FLAGS = ("init", "check", "login", "preview", "call", "discover")
_EXIT_SUCCESS = 0
_EXIT_FAILURE = 1
# Records contain no reference cycles, so Python's default collection frequency only costs time.
_GC_THRESHOLDS = (50_000, 10, 10)
# The stack that the recursive parsers and encoders need. The default `limits.depth` fits Python's default limit.
_STACK_FRAMES_PER_NESTING_LEVEL = 4
_BASE_STACK_FRAMES = 200


class CommandHandlers[PluginT](Struct, frozen=True):
    """The parts of the command line that differ between the tap and the target.

    Attributes:
        add_options: Adds the plugin's options and help text to the SDK's command.
        init: Handles `--init`.
        create_plugin: Creates the plugin from the raw config.
        check: Handles `--check`.
        run: Handles a normal run and the plugin's own options.
    """

    add_options: Callable[[click.Command], None]
    init: Callable[[RawConfig, Flags, ClientFactory], None]
    create_plugin: Callable[[RawConfig, Flags], PluginT]
    check: Callable[[PluginT], None]
    run: Callable[[PluginT, Flags], None]


class RestPlugin(PluginBase):
    """The base class of both plugins. It overrides the SDK's private hooks, and a subclass sets `config_model`."""

    package_name = "singer-rest"
    config_model: ClassVar[type[ConnectionConfig]]

    def __init__(self, config: ConnectionConfig, **sdk_options: Any) -> None:
        """Create the HTTP client, and initialize the SDK's base class with `sdk_options`."""
        self.client = self.create_client(config)
        self.statistics = RunStatistics(self.client.request_counts, self.client.metrics)
        self._summary_file = None
        if config.summary_file:
            self._summary_file = SummaryFile(config.summary_file, self.name, self.statistics)
        self._exit_stack = ExitStack()
        self._stopping_threads: set[threading.Thread] = set()
        self._sync_store_location = config.sync_store
        metrics_logger = metrics.get_metrics_logger()
        metrics_level = metrics_logger.level
        super().__init__(config=config.dump_sdk_config(), **sdk_options)
        metrics_logger.setLevel(metrics_level)  # The SDK has overwritten the host program's level.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        get_masking_logger(cls.name)  # The plugin's modules share this logger.

    def __enter__(self) -> Self:
        """Return the plugin. The end of the block closes it, and writes `summary_file` if that is set."""
        if self._summary_file:
            self._exit_stack.enter_context(self._summary_file)
        self._exit_stack.callback(self.close)
        return self

    def __exit__(self, *error_details: Any) -> None:
        self._exit_stack.__exit__(*error_details)

    def close(self) -> None:
        """Cancel the remaining requests, close the connections, and wait for the threads to end."""
        self.client.close()
        self.client.transport.close()
        join_threads(self._stopping_threads.copy())

    def _join_on_close(self, threads: Iterable[threading.Thread]) -> None:
        """Make `close` wait for `threads`, which have been told to stop but may be waiting for a response."""
        self._stopping_threads.update(threads)
        self._stopping_threads.difference_update(
            [thread for thread in self._stopping_threads.copy() if not thread.is_alive()]
        )

    def _raise_if_closed(self) -> None:
        if self.client.is_closed:
            raise RestError(f"This {type(self).__name__} is closed. Use it inside its `with` block, or create another")

    @classmethod
    def main(cls, handlers: CommandHandlers[Self]) -> NoReturn:
        """Run the command line and exit the process. An expected error is logged without a traceback."""
        sdk_command: Any = cls.cli  # This also installs the SDK's log handler.
        command = cls._extend_command(sdk_command, handlers)
        configure_logging()
        metrics.get_metrics_logger().setLevel(_plugin_log_level(plugin_name=cls.name))
        warnings.simplefilter("ignore", InsecureRequestWarning)  # `tls.verify: false` logs a warning of its own.
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        gc.enable()
        _exit_process(cls._run_command(command))

    @staticmethod
    def create_client(config: ConnectionConfig) -> HttpClient:
        """Create an HTTP client. In a command, it honors `--record` and `--replay`, and is closed on exit."""
        click_context = click.get_current_context(silent=True)
        if click_context is None or _CLIENT_FACTORY_KEY not in click_context.meta:  # A host program may use click too.
            return _create_default_client(config)
        client_factory: ClientFactory = click_context.meta[_CLIENT_FACTORY_KEY]
        client = client_factory(config)
        click_context.call_on_close(client.close)
        return client

    @classmethod
    def get_description(cls) -> str:
        """Return the first line of the class's docstring, for `--help`, `--about` and the Meltano definition."""
        docstring = cls.__doc__ or ""
        return docstring.partition("\n")[0]

    def check_sync_store(self) -> None:
        """Raise `RestError` if `sync_store` is set and cannot be read. The store is not created or changed."""
        if self._sync_store_location:
            open_sync_store(self._sync_store_location, read_only=True).close()

    def show_progress(self, get_counts: StreamCountsGetter, *, live: bool = True) -> AbstractContextManager[None]:
        """Show the progress of a block and then a summary: as a display on a terminal, and otherwise in the log.

        Args:
            get_counts: Returns the counters of each stream. It is called from a background thread.
            live: Whether to draw the progress while the block runs. If false, only the summary is shown.
        """
        if not is_interactive_terminal():
            return log_progress(self.statistics, get_counts, self.logger)
        return show_progress(self.statistics, get_counts, live=live)

    @override
    def setup_mapper(self) -> None:
        """Create the mapper with no streams. Each stream registers its schema once that is known."""
        try:
            PluginBase.setup_mapper(self)
        except Exception as error:
            raise ConfigError(f"stream_maps: {error}") from error

    @override
    def _validate_config(self, *, raise_errors: bool = True) -> list[str]:
        """Skip the SDK's validation, because `config_model` has already validated the config."""
        return []

    @classmethod
    @override
    def _get_about_info(cls) -> AboutInfo:
        about_info = super()._get_about_info()
        about_info.description = cls.get_description()
        about_info.settings = build_about_schema(cls.config_model)
        return about_info

    @override
    def _setup_signal_handlers(self) -> None:
        """Install no handlers. The SDK's would replace those of `main` or of the host program."""

    @classmethod
    def _extend_command(cls, command: click.Command, handlers: CommandHandlers[Self]) -> click.Command:
        """Add the plugin's options to the SDK's `command`, and replace its callback."""

        def callback(*, about: bool, about_format: str | None, config: tuple[str, ...], **flags: Any) -> None:
            if about:
                cls.print_about(about_format)
            else:
                cls._dispatch_command(handlers, config, flags)

        for option in command.params:
            if option.name == "config":
                option.callback = None  # The config is read later, so `--about` and `--help` work with any config.
        command.help = cls.get_description()
        command.callback = callback
        command.context_settings["help_option_names"] = ["-h", "--help"]
        handlers.add_options(command)
        return command

    @classmethod
    def _dispatch_command(cls, handlers: CommandHandlers[Self], config_sources: tuple[str, ...], flags: Flags) -> None:
        """Load the config, and call the handler that `flags` selects."""
        validate_flags(flags, config_sources)
        click_context = click.get_current_context()
        client_factory = start_recording_or_replay(flags, str(click_context.command.name)) or _create_default_client
        click_context.meta[_CLIENT_FACTORY_KEY] = partial(_create_command_client, client_factory)
        env_prefix = f"{cls.name.upper().replace('-', '_')}_"
        raw_config = load_settings(config_sources, cls.config_model, env_prefix)
        if flags["init"] is not None:
            handlers.init(raw_config, flags, cls.create_client)
            return

        is_inspection = any(flags.get(name) not in (None, False) for name in _INSPECTION_FLAGS)
        summary_path = None if is_inspection else raw_config.get("summary_file")
        with report_setup_failure(summary_path, cls.name) if summary_path else nullcontext():
            plugin = handlers.create_plugin(raw_config, flags)
        raw_config.clear()  # Free its memory, since the run uses only the validated config.
        if flags["login"]:
            run_browser_login(plugin.client)
        elif flags["check"]:
            plugin.check_sync_store()
            handlers.check(plugin)
        elif plugin._summary_file and not is_inspection:
            forced_exit_hooks.append(plugin._summary_file.write_failure)
            with plugin._summary_file:
                handlers.run(plugin, flags)
        else:
            handlers.run(plugin, flags)

    @classmethod
    def _run_command(cls, command: click.Command) -> int:
        """Run `command`, log any error, and return the exit code."""
        try:
            install_signal_handlers()
            if sys.stdout is None:
                raise RestError("Standard output is closed")
            # `command.main()` would suppress a `BrokenPipeError`.
            with command.make_context(cls.name, sys.argv[1:]) as click_context:
                command.invoke(click_context)
            sys.stdout.flush()
            return _EXIT_SUCCESS
        except click.exceptions.Exit as error:
            return error.exit_code
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except SystemExit as error:
            return error.code if isinstance(error.code, int) else _EXIT_FAILURE
        except (RestError, SignalInterrupt) as error:
            cls.logger.error("%s", error)
            return error.exit_code
        except BrokenPipeError:
            cls.logger.error("Broken pipe: the process that reads standard output has exited")
        except OSError as error:
            cls.logger.error("%s", error)
        except MemoryError:
            cls.logger.error(
                "Out of memory. Each record must fit in memory; set `limits` to reject large input earlier"
            )
        except Exception:
            cls.logger.error("Internal error in singer-rest. Please report this bug.\n%s", traceback.format_exc())
        return _EXIT_FAILURE


def _create_default_client(config: ConnectionConfig) -> HttpClient:
    return HttpClient(config, create_authenticator=create_authenticator)


def _create_command_client(client_factory: ClientFactory, config: ConnectionConfig) -> HttpClient:
    """Configure the process and create a client. Every command does this first once its config is validated."""
    _configure_process(config)
    return client_factory(config)


def _configure_process(config: ConnectionConfig) -> None:
    """Apply the process-wide settings that depend on `config`. A host program manages these itself."""
    required_limit = _STACK_FRAMES_PER_NESTING_LEVEL * config.limits.depth + _BASE_STACK_FRAMES
    if required_limit > sys.getrecursionlimit():
        sys.setrecursionlimit(required_limit)

    # A custom class may import sibling modules when it is called.
    if config.uses_custom_classes():
        working_directory = str(Path.cwd())
        if working_directory not in sys.path:
            sys.path.append(working_directory)


def _exit_process(exit_code: int) -> NoReturn:
    """Flush the output and exit, without waiting for in-flight requests or freeing every object."""
    for stream in (sys.stdout, sys.stderr):
        if stream is None:
            continue
        try:
            stream.flush()
        except OSError:
            if exit_code == _EXIT_SUCCESS:
                exit_code = _EXIT_FAILURE
    os._exit(exit_code)

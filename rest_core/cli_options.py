"""The command-line options that both plugins add to Singer's.

They are options and not subcommands, because `meltano invoke` passes the plugin's config only with options.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from rest_core.http.client import ClientFactory
lazy from rest_core.recording.clients import create_recording_factory, create_replay_factory

_MUTUALLY_EXCLUSIVE_GROUPS = (
    ("init", "check", "preview", "call", "login", "discover", "export", "dry_run", "plan"),
    ("record", "replay", "init", "login"),
    ("delete_missing", "init", "check", "preview", "login"),
    ("stream", "init", "call", "login", "discover"),
)
_MODIFIED_FLAGS_BY_MODIFIER = {
    "endpoint": ("init",),
    "select": ("call",),
    "output": ("call",),
    "include": ("call",),
    "yes": ("preview", "init"),
}


def build_shared_options() -> list[click.Option]:
    """Build the options that both the tap and the target have."""
    directory_type = click.Path(file_okay=False, path_type=Path)
    return [
        click.Option(
            ["--init"],
            metavar="SOURCE",
            help="Generate a config from a URL, a curl command, or a document such as OpenAPI (URL, file or -).",
        ),
        click.Option(
            ["--endpoint"],
            metavar="GLOB",
            multiple=True,
            help="With --init: include only the paths or names that match this pattern. Repeatable.",
        ),
        click.Option(["--check"], is_flag=True, help="Validate the config and the credentials."),
        click.Option(["--login"], is_flag=True, help="Log in with a browser (OAuth 2.0) and store the tokens."),
        click.Option(
            ["--record"], type=directory_type, metavar="DIR", help="Record responses in DIR, with secrets masked."
        ),
        click.Option(
            ["--replay"], type=directory_type, metavar="DIR", help="Replay the responses in DIR, with no network."
        ),
    ]


def validate_flags(flags: Mapping[str, Any], config_sources: Sequence[str]) -> None:
    """Validate the combination of options, before the config is read.

    Raises:
        click.UsageError: Two options conflict, or a required option is missing.
    """
    used_flags = {name for name, value in flags.items() if value not in (None, False, ())}
    for group in _MUTUALLY_EXCLUSIVE_GROUPS:
        conflicting_options = [_format_option(name) for name in group if name in used_flags]
        if len(conflicting_options) > 1:
            raise click.UsageError(f"{' and '.join(conflicting_options)} cannot be combined")
    for modifier, modified_flags in _MODIFIED_FLAGS_BY_MODIFIER.items():
        if modifier in used_flags and used_flags.isdisjoint(modified_flags):
            required_options = " or ".join(map(_format_option, modified_flags))
            raise click.UsageError(f"{_format_option(modifier)} requires {required_options}")
    if not config_sources and "init" not in used_flags:
        raise click.UsageError(
            "Missing option --config. Pass a file that sets `base_url` and `streams` as --config FILE, or use "
            "--config ENV to read environment variables. --init URL generates a config file."
        )


def start_recording_or_replay(flags: Mapping[str, Any], plugin_name: str) -> ClientFactory | None:
    """Start `--record` or `--replay` and return its client factory, or return None if neither option is set.

    Call it before the config is validated, because a replay sets the value of `now` in templates.
    """
    if flags["record"]:
        return create_recording_factory(flags["record"], plugin_name)
    if flags["replay"]:
        return create_replay_factory(flags["replay"], plugin_name)
    return None


def _format_option(flag_name: str) -> str:
    return f"--{flag_name.replace('_', '-')}"

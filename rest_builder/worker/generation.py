"""Generates a config, as `--init` does."""

import glob

from rest_builder.documents.plugins import PLUGINS_BY_ROLE, TAP
from rest_builder.worker.messages import GenerateJob, GenerateResult
from rest_core.config.loader import load_settings
from rest_core.plugin import RestPlugin
from rest_core.scaffold.source import ScaffoldSource
lazy from tap_rest.cli.init import generate_config as generate_tap_config
lazy from target_rest.cli.init import generate_config as generate_target_config


def run_generate_job(job: GenerateJob, result: GenerateResult) -> None:
    """Fill `result` with a config for the job's source.

    Raises:
        RestError: If the source cannot be read or converted.
    """
    plugin = PLUGINS_BY_ROLE[job.role]
    user_config = load_settings([job.config_path], plugin.config_model, env_prefix="")
    endpoint_globs = list(map(glob.escape, job.endpoint_names))
    source = ScaffoldSource(job.location, user_config, endpoint_globs, plugin.config_model, RestPlugin.create_client)
    source.confirm = lambda _: job.is_read_only_confirmed
    result.text = generate_tap_config(source) if plugin is TAP else generate_target_config(source)
    result.secrets_by_placeholder = {
        str(placeholder): secret for placeholder, secret in source.placeholders.secrets_by_placeholder.items()
    }

"""Runs the Meltano of `make meltano` in a project directory."""

import os
import subprocess
from pathlib import Path

import yaml

from rest_core.config.loader import deep_merge
from tests.support.result import CliResult

PROJECT_ROOT = Path(__file__).parents[2]
MELTANO_EXECUTABLE = PROJECT_ROOT / ".venvs" / "meltano" / "bin" / "meltano"
MELTANO_TIMEOUT_SECONDS = 300


class MeltanoProject:
    """A Meltano project directory."""

    def __init__(self, directory):
        self.directory = directory

    def run_meltano(self, *args, **env):
        process = subprocess.run(
            [MELTANO_EXECUTABLE, *args],
            cwd=self.directory,
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=MELTANO_TIMEOUT_SECONDS,
        )
        return CliResult(process.returncode, process.stdout, process.stderr)

    def update_plugin(self, plugin_type, **fields):
        """Set `fields` on the first plugin under `extractors` or `loaders` in meltano.yml."""
        path = self.directory / "meltano.yml"
        project_config = yaml.safe_load(path.read_text())
        project_config["plugins"][plugin_type][0].update(fields)
        path.write_text(yaml.safe_dump(project_config, sort_keys=False))

    def merge_config(self, fragment):
        """Merge `fragment` into meltano.yml."""
        path = self.directory / "meltano.yml"
        project_config = deep_merge(yaml.safe_load(path.read_text()), fragment)
        path.write_text(yaml.safe_dump(project_config, sort_keys=False))

    def add_installed_plugin(self, plugin_type, executable, **fields):
        """Add a plugin that is installed elsewhere, and is named after its executable."""
        path = self.directory / "meltano.yml"
        project_config = yaml.safe_load(path.read_text())
        plugin = {
            "name": executable.name,
            "namespace": executable.name.replace("-", "_"),
            "executable": str(executable),
        }
        project_config["plugins"][plugin_type].append(plugin | fields)
        path.write_text(yaml.safe_dump(project_config, sort_keys=False))

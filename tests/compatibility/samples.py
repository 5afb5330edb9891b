"""Runs the commands with the config files that the samples were made with."""

from pathlib import Path

from tests.support.messages import parse_json

SAMPLES_DIRECTORY = Path(__file__).parents[1] / "samples" / "compatibility-1"
SAMPLE_ENVIRONMENT = {"API_VERSION": "v2", "WORKSPACE_ID": "workspace-1"}
CHILD_TABLE_STREAM = "embedded_children"  # The samples predate its inherited key.


def read_json(path):
    return parse_json(path.read_text(encoding="utf-8"))


def start_with_config(cli, command, config_path, server, *args, **config_overrides):
    """Start `command` with a sample's config file, and with `server` as its proxy.

    Stored hashes cover `base_url`, so it cannot contain the server's random port. The config files use the reserved
    host `api.test`, and the server responds to the proxied requests itself.
    """
    cli.env.update(SAMPLE_ENVIRONMENT)
    overrides_path = cli.write_file("overrides.json", {"proxy": server.url, **config_overrides})
    return cli.start_process(command, "--config", str(config_path), "--config", overrides_path, *args)


def run_tap(cli, config_path, server, *args, **config_overrides):
    process = start_with_config(cli, "tap-rest", config_path, server, *args, **config_overrides)
    return cli.wait_for_exit(process)


def run_target(cli, config_path, server, input_path, *args):
    process = start_with_config(cli, "target-rest", config_path, server, *args)
    return cli.wait_for_exit(process, input_path.read_text(encoding="utf-8"))


def get_record_keys(result):
    """Return each stream's sorted record keys: `id`, then the context columns, as in `3 _parent_id=1`."""
    keys_by_stream = {}
    for message in result.messages:
        if message["type"] == "RECORD":
            stream_keys = keys_by_stream.setdefault(message["stream"], [])
            record = message["record"]
            if message["stream"] == CHILD_TABLE_STREAM:
                record = {"id": record["id"]}
            stream_keys.append(format_record_key(record))
    return {stream: sorted(keys) for stream, keys in keys_by_stream.items()}


def format_record_key(record):
    context = [f"{name}={record[name]}" for name in sorted(record) if name.startswith(("_parent_", "_each_"))]
    return " ".join([str(record["id"]), *context])

"""Measure the cost of each option relative to the default config: `python -m benchmarks.options [SUBSTRING …]`."""

import json
import shlex
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from benchmarks.measurement import (
    DEFAULT_RUN_COUNT,
    Measurement,
    aggregate_measurements,
    build_environment,
    measure_command,
)
from benchmarks.plugins import BIN_DIRECTORY, CONFIG_FILE_NAME, Config, build_config, prepare_command
from benchmarks.record_shapes import build_order
from benchmarks.serialization import write_singer_input
from benchmarks.server import REJECTING_PATH, TOKEN_PATH, PrerenderedServer
from benchmarks.workloads import Workload, WorkloadType

MELTANO_EXECUTABLE = Path(__file__).resolve().parents[1] / ".venvs/meltano/bin/meltano"
CERTIFICATE_FILE_NAME = "cert.pem"
KEY_FILE_NAME = "key.pem"

READ_WORKLOAD = Workload(WorkloadType.CURSOR, record_count=200_000, page_size=1000)
LARGE_PAGES_WORKLOAD = Workload(WorkloadType.CURSOR, record_count=200_000, page_size=20_000)
SINGLE_RESPONSE_WORKLOAD = Workload(WorkloadType.CURSOR, record_count=200_000, page_size=200_000)
JSONL_WORKLOAD = Workload(WorkloadType.JSONL, record_count=200_000, page_size=200_000)
ODATA_WORKLOAD = Workload(WorkloadType.ODATA, record_count=200_000, page_size=1000)
REQUESTS_WORKLOAD = Workload(WorkloadType.CHILDREN, record_count=3000, page_size=100)
WRITE_WORKLOAD = Workload(WorkloadType.POST, record_count=100_000, page_size=500)


@dataclass(frozen=True)
class OptionCase:
    """A workload with one option enabled.

    Attributes:
        stream: Settings to add to the first stream.
        child: The settings of a child stream of the first stream, if there is one.
        config: Top-level settings to add.
        uses_tls: Whether the server uses HTTPS.
        wrap_command: A function of the default command and the working directory that returns the command to measure.
    """

    workload: Workload
    stream: Config = field(default_factory=dict)
    child: Config = field(default_factory=dict)
    config: Config = field(default_factory=dict)
    uses_tls: bool = False
    wrap_command: Callable[[list[str], Path], list[str]] | None = None


def deselect_email(tap_command: list[str], directory: Path) -> list[str]:
    """Return `tap_command` with a catalog that deselects the field `email`."""
    discovery_output = subprocess.check_output([*tap_command, "--discover"], cwd=directory, stderr=subprocess.DEVNULL)
    catalog = json.loads(discovery_output)
    for entry in catalog["streams"][0]["metadata"]:
        entry["metadata"]["selected"] = entry["breadcrumb"][-1:] != ["email"]
    (directory / "catalog.json").write_text(json.dumps(catalog))
    return [*tap_command, "--catalog", "catalog.json"]


def pipe_into_target(tap_command: list[str], directory: Path) -> list[str]:
    """Return a shell command that pipes `tap_command` into target-rest."""
    tap_config = json.loads((directory / CONFIG_FILE_NAME).read_text())
    target_config = build_config(WRITE_WORKLOAD, tap_config["base_url"])
    (directory / "target.json").write_text(json.dumps(target_config))
    target_command = [str(BIN_DIRECTORY / "target-rest"), "--config", "target.json"]
    return ["bash", "-o", "pipefail", "-c", f"{shlex.join(tap_command)} | {shlex.join(target_command)}"]


def run_with_meltano(_tap_command: list[str], directory: Path) -> list[str]:
    """Create a Meltano project in `directory`, and return the command that runs the tap into the target."""
    tap_config = json.loads((directory / CONFIG_FILE_NAME).read_text())
    extractor = _build_plugin_definition("tap-rest", tap_config)
    extractor["capabilities"] = ["catalog", "discover", "state"]
    loader = _build_plugin_definition("target-rest", build_config(WRITE_WORKLOAD, tap_config["base_url"]))
    project = {
        "default_environment": "dev",
        "environments": [{"name": "dev"}],
        "plugins": {"extractors": [extractor], "loaders": [loader]},
        "send_anonymous_usage_stats": False,
    }
    (directory / "meltano.yml").write_text(json.dumps(project))

    # Meltano's first command creates its system database, which must not be part of the measurement.
    setup_command = [str(MELTANO_EXECUTABLE), "state", "list"]
    subprocess.run(setup_command, cwd=directory, env=build_environment(), capture_output=True, check=True)
    return [str(MELTANO_EXECUTABLE), "run", "--full-refresh", "tap-rest", "target-rest"]


def _build_plugin_definition(name: str, config: Config) -> Config:
    return {
        "name": name,
        "namespace": name.replace("-", "_"),
        "executable": str(BIN_DIRECTORY / name),
        "config": config,
    }


COLUMNS = {"city": "customer.address.city", "label": "{{ record.status }}-{{ record.id }}", "total": {"type": "string"}}
WINDOWED_STREAM = {
    "incremental": {"window": "3d", "end": "2024-01-04"},
    "params": {"a": "{{ since }}", "b": "{{ until }}"},
}
BODY_WITH_FILTERS = {
    "id": "{{ record.id }}",
    "day": "{{ record.created_at | date }}",
    "email": "{{ record.email | upper }}",
}
TAP_STREAM_MAPS = {"orders": {"email": None, "ref": "number + '!'"}}
TARGET_STREAM_MAPS = {"orders": {"email": "md5(email)"}}
OAUTH_CONFIG = {"type": "oauth2", "token_url": TOKEN_PATH, "client_id": "bench", "client_secret": "not-a-secret"}

# Each name is `group: option`. Every group has a case `default`, with which its other cases are compared.
OPTION_CASES = {
    "read: default": OptionCase(READ_WORKLOAD),
    "read: a deselected field": OptionCase(READ_WORKLOAD, wrap_command=deselect_email),
    "read: stream maps": OptionCase(READ_WORKLOAD, config={"stream_maps": TAP_STREAM_MAPS}),
    "read: flattening": OptionCase(READ_WORKLOAD, config={"flattening_enabled": True, "flattening_max_depth": 2}),
    "read: columns": OptionCase(READ_WORKLOAD, stream={"columns": COLUMNS}),
    "read: where": OptionCase(READ_WORKLOAD, stream={"where": "{{ record.total > 10 }}"}),
    "read: explode (3 records each)": OptionCase(READ_WORKLOAD, stream={"explode": "lines"}),
    "read: drop_columns": OptionCase(READ_WORKLOAD, stream={"drop_columns": ["email", "customer.name"]}),
    "read: a child table with records": OptionCase(READ_WORKLOAD, child={"records": "$.data[*].lines[*]"}),
    "read: a child table with explode": OptionCase(READ_WORKLOAD, child={"explode": "lines"}),
    "read: ACTIVATE_VERSION": OptionCase(READ_WORKLOAD, config={"emit_activate_version_messages": True}),
    "read: for_each": OptionCase(READ_WORKLOAD, stream={"for_each": {"shop": ["a"]}}),
    "read: a window": OptionCase(READ_WORKLOAD, stream=WINDOWED_STREAM, config={"start_date": "2024-01-01"}),
    "read: sorted": OptionCase(READ_WORKLOAD, stream={"incremental": {"sorted": True}}),
    "read: OData": OptionCase(ODATA_WORKLOAD),
    "read: pages of 11 MB": OptionCase(LARGE_PAGES_WORKLOAD),
    "read: one response of 110 MB": OptionCase(SINGLE_RESPONSE_WORKLOAD),
    "read: the same as JSON Lines": OptionCase(JSONL_WORKLOAD),
    "read: BATCH files": OptionCase(READ_WORKLOAD, config={"batch_config": {"storage": {"root": "files"}}}),
    "read: HTTPS": OptionCase(READ_WORKLOAD, uses_tls=True),
    "read: piped into target-rest": OptionCase(READ_WORKLOAD, wrap_command=pipe_into_target),
    "read: the same under meltano run": OptionCase(READ_WORKLOAD, wrap_command=run_with_meltano),
    "requests: default": OptionCase(REQUESTS_WORKLOAD),
    "requests: HTTPS": OptionCase(REQUESTS_WORKLOAD, uses_tls=True),
    "requests: OAuth": OptionCase(REQUESTS_WORKLOAD, config={"auth": OAUTH_CONFIG}),
    "write: default": OptionCase(WRITE_WORKLOAD),
    "write: filters in templates": OptionCase(WRITE_WORKLOAD, stream={"body": BODY_WITH_FILTERS}),
    "write: when": OptionCase(WRITE_WORKLOAD, stream={"when": "{{ record.total > 0 }}"}),
    "write: stream maps": OptionCase(WRITE_WORKLOAD, config={"stream_maps": TARGET_STREAM_MAPS}),
    "write: every record redirected": OptionCase(
        WRITE_WORKLOAD, stream={"path": REJECTING_PATH}, config={"on_error": "redirect"}
    ),
}


def get_reference_name(case_name: str) -> str:
    """Return the name of the default case in the same group as `case_name`."""
    group_name, _, _ = case_name.partition(":")
    return f"{group_name}: default"


def create_tls_context(directory: Path) -> ssl.SSLContext:
    """Write a self-signed certificate for 127.0.0.1 into `directory`, and return a server context that uses it."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-keyout", KEY_FILE_NAME, "-out", CERTIFICATE_FILE_NAME]
    command += ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=directory, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / CERTIFICATE_FILE_NAME, directory / KEY_FILE_NAME)
    return context


def prepare_case_command(case: OptionCase, base_url: str, directory: Path) -> list[str]:
    """Write the files that `case` needs into `directory`, and return the command to measure."""
    config = build_config(case.workload, base_url) | case.config
    config["streams"][0] |= case.stream
    if case.child:
        config["streams"].append({"name": "lines", "parent": "orders", **case.child})
    if case.uses_tls:
        config["tls"] = {"verify": CERTIFICATE_FILE_NAME}
    command = prepare_command(case.workload, config, directory)
    if case.wrap_command:
        return case.wrap_command(command, directory)
    return command


def measure_options(case_names: list[str], run_count: int = DEFAULT_RUN_COUNT) -> dict[str, Measurement]:
    """Measure the named cases of `OPTION_CASES`, and print and return the results."""
    results = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        tls_context = create_tls_context(directory)
        stdin_path = directory / "stdin"
        write_singer_input(stdin_path, WRITE_WORKLOAD, build_order)

        @cache  # Rendering a workload's responses takes longer than measuring it.
        def get_server(workload: Workload, uses_tls: bool) -> PrerenderedServer:
            return PrerenderedServer(workload, build_order, tls_context if uses_tls else None)

        for name in case_names:
            case = OPTION_CASES[name]
            server = get_server(case.workload, case.uses_tls)
            command = prepare_case_command(case, server.url, directory)
            runs = []
            for _ in range(run_count):
                server.posted_bodies.clear()
                runs.append(measure_command(command, directory, stdin_path))
            result = aggregate_measurements(runs)
            print(f"{name:36} {result.seconds:6.2f} s {result.peak_memory_mib:5.0f} MiB", flush=True)
            results[name] = result
    return results


def main() -> None:
    """Measure the cases whose names contain one of the command-line arguments, or all of them."""
    substrings = sys.argv[1:]
    case_names = list(OPTION_CASES)
    if substrings:
        case_names = [name for name in case_names if any(substring in name for substring in substrings)]
    measure_options(case_names)


if __name__ == "__main__":
    main()

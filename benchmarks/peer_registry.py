"""The tools that singer-rest is compared with. Each is installed on first use into its own virtual environment."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import Workload, WorkloadType

SCRIPTS_DIRECTORY = Path(__file__).resolve().parent / "peers"
ENVIRONMENTS_DIRECTORY = Path.home() / ".cache" / "singer-rest-bench"
BASELINE = "floor"


@dataclass(frozen=True, kw_only=True)
class Peer:
    """A tool to compare with.

    Attributes:
        label: The name in tables and charts.
        script_name: The file in `SCRIPTS_DIRECTORY` that runs a workload with the tool.
        requirements: The packages to install.
        python_version: The newest Python on which the packages install.
        workload_types: The workloads that the tool supports.
    """

    label: str
    script_name: str
    requirements: list[str]
    python_version: str
    workload_types: set[WorkloadType]


JSON_READ_TYPES = {WorkloadType.CURSOR, WorkloadType.OFFSET, WorkloadType.CHILDREN}
PEERS = {
    "dlt": Peer(
        label="dlt",
        script_name="dlt_source.py",
        requirements=["dlt==1.34.0"],
        python_version="3.14",
        workload_types=JSON_READ_TYPES,
    ),
    "airbyte": Peer(
        label="Airbyte",
        script_name="airbyte_source.py",
        requirements=["airbyte-cdk==7.39.1"],
        python_version="3.13",
        workload_types=JSON_READ_TYPES | {WorkloadType.XML, WorkloadType.CSV},
    ),
    "msdk": Peer(
        label="tap-rest-api-msdk",
        script_name="msdk_tap.py",
        requirements=["tap-rest-api-msdk==1.4.2"],
        python_version="3.11",
        workload_types={WorkloadType.CURSOR, WorkloadType.OFFSET},
    ),
    "sdk-target": Peer(
        label="SDK target",
        script_name="sdk_target.py",
        requirements=["singer-sdk[msgspec]==0.55.0"],
        python_version="3.15",
        workload_types={WorkloadType.POST},
    ),
    BASELINE: Peer(
        label="Baseline",
        script_name="baseline.py",
        requirements=["msgspec", "urllib3"],
        python_version="3.15",
        workload_types=JSON_READ_TYPES | {WorkloadType.POST},
    ),
}


def install_environment(requirements: list[str], python_version: str) -> Path:
    """Create a virtual environment with `requirements` unless it exists, and return the path of its interpreter."""
    environment_name = "-".join([*requirements, python_version])
    environment_directory = ENVIRONMENTS_DIRECTORY / environment_name
    ready_marker = environment_directory / "ready"
    if not ready_marker.exists():
        create_command = [f"python{python_version}", "-m", "venv", "--clear", environment_directory]
        # pyenv's shims run only the selected version.
        subprocess.run(create_command, check=True, env=os.environ | {"PYENV_VERSION": python_version})
        install_command = [environment_directory / "bin/python", "-m", "pip", "install", "-q", *requirements]
        subprocess.run(install_command, check=True, stderr=subprocess.DEVNULL)
        ready_marker.touch()
    return environment_directory / "bin/python"


def prepare_peer_command(peer_name: str, workload: Workload, base_url: str, worker_count: int) -> list[str]:
    """Install the peer if necessary, and return the command that runs `workload` with it."""
    peer = PEERS[peer_name]
    interpreter = install_environment(peer.requirements, peer.python_version)
    script = SCRIPTS_DIRECTORY / peer.script_name
    return [str(interpreter), str(script), base_url, workload.type, str(workload.page_size), str(worker_count)]

"""Fixtures for the live tests: a PostgreSQL server, a Meltano project, and third-party tools."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support.meltano import PROJECT_ROOT, MeltanoProject

MUTABLE_PROJECT_FILES = ("meltano.yml", ".env")
TOOL_CACHE_DIRECTORY = Path.home() / ".cache" / "singer-rest-tools"


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def find_postgres_bin_directory():
    """Return the bin directory of the newest installed PostgreSQL version."""
    bin_directories = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    assert bin_directories, "install Debian's postgresql package"
    return max(bin_directories, key=lambda directory: float(directory.parent.name))


def create_virtual_environment(directory, requirements, python):
    uv_command = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv_command, "venv", "--no-project", "--python", python, directory], check=True)
    install_options = ["--compile-bytecode", "--python", directory / "bin" / "python"]
    subprocess.run([*uv_command, "pip", "install", *install_options, *requirements], check=True)


@pytest.fixture
def free_port():
    """Provide an unused loopback port."""
    return find_free_port()


@pytest.fixture(scope="session")
def postgres_url():
    """Start a temporary PostgreSQL server on a loopback port, and provide its URL."""
    bin_directory = find_postgres_bin_directory()
    directory = Path(tempfile.mkdtemp(prefix="singer-rest-pg-"))
    port = find_free_port()
    user = None
    if os.geteuid() == 0:  # PostgreSQL does not run as root.
        user = "nobody"
        shutil.chown(directory, user)

    def run_postgres_command(program, *args):
        subprocess.run([bin_directory / program, "-D", directory / "data", *args], user=user, cwd=directory, check=True)

    run_postgres_command("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
    server_options = f"-h 127.0.0.1 -p {port} -k {directory} -c fsync=off -c timezone=UTC"
    run_postgres_command("pg_ctl", "--wait", "--log", directory / "log", "-o", server_options, "start")
    yield f"postgresql://postgres:postgres@127.0.0.1:{port}/postgres"
    run_postgres_command("pg_ctl", "--wait", "--mode=immediate", "stop")
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def install_tool():
    """Provide a function that installs pinned requirements in a cached environment and returns its bin directory.

    Its `python` argument is a path or a version range, for a tool that does not run on this interpreter.
    """

    def install_requirements(*requirements, python=sys.executable):
        assert all("==" in requirement for requirement in requirements), "pin the version of each requirement"
        python_tag = f"py{sys.version_info.major}.{sys.version_info.minor}"
        cache_key = re.sub(r"[^\w.]+", "-", "-".join([*requirements, python_tag]))
        directory = TOOL_CACHE_DIRECTORY / cache_key
        ready_marker = directory / "ready"
        TOOL_CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not ready_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                create_virtual_environment(directory, requirements, python)
                ready_marker.touch()
        return directory / "bin"

    return install_requirements


@pytest.fixture(scope="session")
def installed_project(tmp_path_factory):
    """Create a project, and add the plugins as docs/meltano.md describes."""
    subprocess.run(["make", "meltano"], cwd=PROJECT_ROOT, check=True)
    project = MeltanoProject(tmp_path_factory.mktemp("project"))
    project.run_meltano("init", ".").assert_success()
    (project.directory / ".env").write_text(f"SINGER_REST_SOURCE={PROJECT_ROOT}\n")
    constraints_path = str(PROJECT_ROOT / "constraints.txt")
    for name in ("tap-rest", "target-rest"):
        definition_path = PROJECT_ROOT / "plugins" / f"{name}.yml"
        project.run_meltano("add", "--from-ref", definition_path, name, UV_CONSTRAINT=constraints_path).assert_success()
    for name in MUTABLE_PROJECT_FILES:
        shutil.copy(project.directory / name, project.directory / f"{name}.backup")
    return project


@pytest.fixture
def project(installed_project):
    """Provide the project without the settings of earlier tests."""
    for name in MUTABLE_PROJECT_FILES:
        shutil.copy(installed_project.directory / f"{name}.backup", installed_project.directory / name)
    return installed_project

"""The builder starts from a wheel, outside the checkout."""

import subprocess
import sys
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[3]


def run_uv(*args):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], check=True)


def test_installed_builder_previews_a_stream(cli, open_builder, tmp_path):
    run_uv("build", "--wheel", "--out-dir", tmp_path / "dist", PROJECT_ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run_uv("venv", "--python", sys.executable, tmp_path / "venv")
    cli.bin_directory = tmp_path / "venv" / "bin"
    install_options = ["--python", cli.bin_directory / "python", "--constraint", PROJECT_ROOT / "constraints.txt"]
    run_uv("pip", "install", *install_options, wheel)
    cli.run_command("rest-builder").assert_failure("pip install '.[builder]'")

    run_uv("pip", "install", *install_options, f"{wheel}[builder]")
    api = cli.start_server(lambda request: [{"id": 1, "name": "Lamp"}])
    builder = open_builder(cli.write_file("tap.json", {"base_url": api.url, "streams": [{"path": "/items"}]}))
    builder.open_screen("items")
    builder.click("Send")
    builder.expect_text("1 of 1 on the first page")

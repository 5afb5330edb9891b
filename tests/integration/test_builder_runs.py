"""The builder's pipeline, without a browser."""

import asyncio

from rest_builder.processes.runs import CommandRun
from tests.support.cli import PROCESS_TIMEOUT_SECONDS


def run_pipeline(tap_path, target_path, state_path):
    run = CommandRun()

    async def wait_for_exit():
        run.start_pipeline(tap_path, target_path, state_path)
        async with asyncio.timeout(PROCESS_TIMEOUT_SECONDS):
            while run.exit_code is None:
                await asyncio.sleep(0.05)

    asyncio.run(wait_for_exit())
    return run


def test_pipeline_counts_batch_files(cli, monkeypatch):
    monkeypatch.chdir(cli.directory)
    api = cli.start_server(lambda request: [{"id": index} for index in range(5)])
    batch_config = {"storage": {"root": str(cli.directory / "batches")}, "batch_size": 2}
    cli.write_file("tap.json", {"base_url": api.url, "batch_config": batch_config, "streams": [{"path": "/items"}]})
    run = run_pipeline(cli.directory / "tap.json", None, cli.directory / "state.json")
    assert run.exit_code == 0
    assert run.batch_file_counts == {"items": 3}
    assert not run.has_warnings


def test_pipeline_has_the_exit_code_of_a_target_that_stopped_the_tap(cli, monkeypatch):
    def serve_endless_pages(request):
        page_number = int(request.query.get("page", 0))
        return {"data": [{"id": page_number}], "next": f"/items?page={page_number + 1}"}

    monkeypatch.chdir(cli.directory)
    api = cli.start_server(serve_endless_pages)
    cli.write_file("tap.json", {"base_url": api.url, "rate_limit": "20/second", "streams": [{"path": "/items"}]})
    cli.write_file("target.json", {"base_url": api.url, "streams": [{"path": "/other"}]})
    run = run_pipeline(*(cli.directory / name for name in ("tap.json", "target.json", "state.json")))
    assert run.exit_code == 1
    assert any("no route" in line for line in run.log_lines)

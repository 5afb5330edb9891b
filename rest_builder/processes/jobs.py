"""Runs one job in a worker process."""

import asyncio

import msgspec

from rest_builder.processes.children import start_module
from rest_builder.worker.messages import Job, Result


async def run_job[ResultT: Result](job: Job, result_type: type[ResultT]) -> ResultT:
    """Return the result of `job`. Cancelling the call stops the worker."""
    async with start_module("rest_builder.worker") as process:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        process.stdin.write(msgspec.json.encode(job) + b"\n")  # The worker exits when its input is closed.
        output, _, _ = await asyncio.gather(process.stdout.read(), process.stderr.read(), process.wait())
    try:
        return msgspec.json.decode(output, type=result_type)
    except msgspec.DecodeError:
        return result_type(error=f"The worker process ended unexpectedly, with exit status {process.returncode}")

"""Starts and stops child processes."""

import asyncio
import re
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rest_builder.processes.watchdog import watch_process
from rest_core.console.logging import replace_control_characters

_READ_BYTES = 256 * 1024
_MAX_LINE_BYTES = 64 * 1024 * 1024
_STOP_TIMEOUT_SECONDS = 10
_MAX_LOG_LINE_LENGTH = 2000
_LOG_LINE_PATTERN = re.compile(r"\d{4}-[\d\-:, ]+\| (?P<level>\w+) *\| (?P<logger>\S+) *\| (?P<message>.*)")


@asynccontextmanager
async def start_module(module_name: str, *arguments: str) -> AsyncIterator[Process]:
    """Run `python -m module_name` with three pipes. On exit, also by cancellation, the process is stopped."""
    # `-P` keeps the working directory's files from shadowing modules.
    command = [sys.executable, "-P", "-m", module_name, *arguments]
    # In a new session, the process does not receive a Ctrl-C that the builder answers only with a warning.
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    with watch_process(process.pid):
        try:
            yield process
        finally:
            await _stop_process(process)


async def iter_line_chunks(reader: asyncio.StreamReader | None) -> AsyncIterator[bytes]:
    """Yield the output of a process as it arrives, in chunks that end at the end of a line."""
    assert reader
    pending = bytearray()
    while chunk := await reader.read(_READ_BYTES):
        complete_lines, newline, remainder = chunk.rpartition(b"\n")
        pending += complete_lines + newline
        if newline or len(pending) > _MAX_LINE_BYTES:
            yield bytes(pending)
            pending.clear()
        pending += remainder
    if pending:
        yield bytes(pending)


async def iter_log_lines(reader: asyncio.StreamReader | None) -> AsyncIterator[str]:
    """Yield a command's messages, which it has masked, without timestamps and without the SDK's own messages."""
    async for chunk in iter_line_chunks(reader):
        for line in chunk.decode(errors="replace").splitlines():
            match = _LOG_LINE_PATTERN.fullmatch(line)
            if match and match["level"] == "INFO" and match["logger"].startswith("singer_sdk"):
                continue
            if match:
                prefix = "" if match["level"] == "INFO" else f"{match['level'].capitalize()}: "
                line = prefix + match["message"]
            yield replace_control_characters(line[:_MAX_LOG_LINE_LENGTH])


async def _stop_process(process: Process) -> None:
    """Ask `process` to stop, which lets a target store what it has sent, and kill it if it does not."""
    if process.returncode is not None:
        return
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), _STOP_TIMEOUT_SECONDS)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()

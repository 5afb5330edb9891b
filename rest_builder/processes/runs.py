"""Runs the real commands: one alone, or a tap that is piped into a target."""

import asyncio
import re
import time
from asyncio.subprocess import Process
from collections import Counter, deque
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from rest_builder.documents.plugins import TAP, TARGET, Plugin
from rest_builder.processes.children import iter_line_chunks, iter_log_lines, start_module
from rest_core.helpers.json import dumps, loads

MAX_LOG_LINES = 500

_MESSAGE_PATTERN = re.compile(rb'^\{"type":"(RECORD|BATCH)","stream":("(?:[^"\\]|\\.)*")', re.MULTILINE)
_STATE_PATTERN = re.compile(rb'^\{"type":"STATE".*', re.MULTILINE)


class CommandRun:
    """The progress of running commands, which a view polls.

    Attributes:
        log_lines: The last messages of the commands.
        record_counts: The number of records that the tap has emitted, by stream name.
        batch_file_counts: The same for the files of `batch_config`, whose messages have no record count.
        exit_code: The last non-zero exit status in the pipeline, 0 if all commands succeeded, or None until they have
            ended. A target that fails also stops the tap.
    """

    def __init__(self) -> None:
        self.log_lines: deque[str] = deque(maxlen=MAX_LOG_LINES)
        self.record_counts = Counter[str]()
        self.batch_file_counts = Counter[str]()
        self.exit_code: int | None = None
        self.is_cancelled = False
        self.has_warnings = False
        self._start_time = time.monotonic()
        self._end_time: float | None = None
        self._processes: list[Process] = []
        self._task: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        """Whether the commands have not ended yet."""
        return self._end_time is None

    @property
    def elapsed_seconds(self) -> float:
        """The duration so far."""
        return (self._end_time or time.monotonic()) - self._start_time

    def start_command(self, plugin: Plugin, config_path: Path, *flags: str, input_data: bytes | None = None) -> None:
        """Start one command. Without `input_data`, its standard input stays open for `write_input_line`."""
        self._start_task(self._run_command(plugin, ["--config", str(config_path), *flags], input_data))

    def start_pipeline(self, tap_config_path: Path, target_config_path: Path | None, state_path: Path) -> None:
        """Start the tap with the state in `state_path`, if any, and store the new state there.

        Without a target, the records are counted and discarded.
        """
        self._start_task(self._run_pipeline(tap_config_path, target_config_path, state_path))

    def write_input_line(self, line: str) -> None:
        """Write `line` to the standard input of a running command."""
        for process in self._processes:
            assert process.stdin
            process.stdin.write(f"{line}\n".encode())

    def cancel(self) -> None:
        """Send SIGTERM, after which the commands store their progress and exit. A second call kills them."""
        for process in self._processes:
            with suppress(ProcessLookupError):
                if self.is_cancelled:
                    process.kill()
                else:
                    process.terminate()
        if self._task and not self._processes:
            self._task.cancel()
        self.is_cancelled = True

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(coroutine)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._end_time = time.monotonic()
        error = None if task.cancelled() else task.exception()
        if error:
            self.log_lines.append(f"Error: {error}")
        exit_codes = [process.returncode for process in reversed(self._processes)]
        self.exit_code = next(filter(None, exit_codes), 1 if error or task.cancelled() else 0)

    async def _run_command(self, plugin: Plugin, arguments: list[str], input_data: bytes | None) -> None:
        async with start_module(plugin.module_name, *arguments) as process, asyncio.TaskGroup() as tasks:
            self._processes.append(process)
            tasks.create_task(self._read_log(process.stdout))
            tasks.create_task(self._read_log(process.stderr))
            if input_data is not None:
                await _write_input(process, input_data)
                _close_input(process)
            await process.wait()

    async def _run_pipeline(self, tap_config_path: Path, target_config_path: Path | None, state_path: Path) -> None:
        tap_arguments = ["--config", str(tap_config_path)]
        if state_path.exists():
            tap_arguments += ["--state", str(state_path)]

        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            tap = await stack.enter_async_context(start_module(TAP.module_name, *tap_arguments))
            self._processes.append(tap)
            target = None
            if target_config_path:
                target_context = start_module(TARGET.module_name, "--config", str(target_config_path))
                target = await stack.enter_async_context(target_context)
                self._processes.append(target)
                tasks.create_task(_store_target_state(target, state_path))
            for process in self._processes:
                tasks.create_task(self._read_log(process.stderr))
                tasks.create_task(process.wait())
            await self._forward_messages(tap, target, state_path)

    async def _forward_messages(self, tap: Process, target: Process | None, state_path: Path) -> None:
        async for chunk in iter_line_chunks(tap.stdout):
            for (message_type, name_json), count in Counter(_MESSAGE_PATTERN.findall(chunk)).items():
                counts = self.record_counts if message_type == b"RECORD" else self.batch_file_counts
                counts[loads(name_json)] += count
            if target is None:
                for message in _STATE_PATTERN.findall(chunk)[-1:]:
                    state_path.write_bytes(dumps(loads(message)["value"]))
            elif not await _write_input(target, chunk):
                with suppress(ProcessLookupError):
                    tap.terminate()
        if target:
            _close_input(target)

    async def _read_log(self, reader: asyncio.StreamReader | None) -> None:
        async for line in iter_log_lines(reader):
            self.log_lines.append(line)
            self.has_warnings |= line.startswith("Warning: ")


async def _store_target_state(target: Process, state_path: Path) -> None:
    """Store only the state that the target has confirmed."""
    async for chunk in iter_line_chunks(target.stdout):
        state_path.write_bytes(chunk.splitlines()[-1])


async def _write_input(process: Process, data: bytes) -> bool:
    """Write to the standard input of `process`, and return whether it still reads it."""
    assert process.stdin
    if process.stdin.is_closing():
        return False
    try:
        process.stdin.write(data)
        await process.stdin.drain()
    except ConnectionError:
        return False
    return True


def _close_input(process: Process) -> None:
    assert process.stdin
    process.stdin.close()

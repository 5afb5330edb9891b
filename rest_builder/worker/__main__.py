"""Reads one job from the first line of standard input, runs it, and writes its result to standard output."""

import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Any, override

import msgspec

from rest_builder.documents.secrets import SecretStore
from rest_builder.worker import messages
from rest_builder.worker.display import MAX_TEXT_LENGTH, format_value
from rest_core.errors import RestError
from rest_core.signals import SignalInterrupt, install_signal_handlers
lazy from rest_builder.worker.generation import run_generate_job
lazy from rest_builder.worker.preview import run_preview_job
lazy from rest_builder.worker.proofs import run_incremental_job, run_pagination_job
lazy from rest_builder.worker.writes import run_write_job

_MAX_WARNINGS = 20


class _WarningCollector(logging.Handler):
    """Adds each distinct warning of the engine to a result."""

    def __init__(self, result: messages.Result) -> None:
        super().__init__(logging.WARNING)
        self._warnings = result.warnings

    @override
    def emit(self, record: logging.LogRecord) -> None:
        message = format_value(record.getMessage(), MAX_TEXT_LENGTH)
        is_new_warning = record.levelno == logging.WARNING and message not in self._warnings
        if is_new_warning and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.append(message)


def main() -> None:
    """Run the job, and exit without waiting for the requests that are still in flight."""
    install_signal_handlers()
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=messages.AnyJob)
    Thread(target=_exit_at_end_of_input, daemon=True).start()
    run_job, result = _select_handler(job)
    logging.getLogger().addHandler(_WarningCollector(result))
    try:
        SecretStore(Path.cwd()).register_credentials()
        run_job(job, result)
    except (RestError, OSError, SignalInterrupt) as error:
        result.error = format_value(str(error), MAX_TEXT_LENGTH)
    except Exception as error:  # An uncaught exception would be printed without masking.
        result.error = format_value(f"Internal error in singer-rest. Please report this bug: {error!r}")
    sys.stdout.buffer.write(msgspec.json.encode(result))
    sys.stdout.flush()
    os._exit(0)


def _exit_at_end_of_input() -> None:
    """Standard input is closed only when the builder has exited, which it may do without stopping the worker."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _select_handler(job: messages.AnyJob) -> tuple[Callable[[Any, Any], None], messages.Result]:
    match job:
        case messages.PreviewJob():
            return run_preview_job, messages.PreviewResult()
        case messages.PaginationJob():
            return run_pagination_job, messages.PaginationResult()
        case messages.IncrementalJob():
            return run_incremental_job, messages.IncrementalResult()
        case messages.GenerateJob():
            return run_generate_job, messages.GenerateResult()
        case messages.WriteJob():
            return run_write_job, messages.WriteResult()


if __name__ == "__main__":
    main()

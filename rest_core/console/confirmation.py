"""Asks the user for a confirmation on the terminal, because standard input may have the command's data."""

import sys
from pathlib import Path

from rest_core.console.logging import replace_control_characters

_TERMINAL_PATH = Path("CON" if sys.platform == "win32" else "/dev/tty")


def request_confirmation(prompt: str) -> bool:
    """Show `prompt`, and return whether the answer is yes.

    Raises:
        OSError: If the process has no terminal.
    """
    with _TERMINAL_PATH.open("w", errors="backslashreplace") as output, _TERMINAL_PATH.open() as terminal_input:
        print(f"{replace_control_characters(prompt)} [y/N] ", end="", file=output, flush=True)
        return terminal_input.readline().strip().lower() in ("y", "yes")

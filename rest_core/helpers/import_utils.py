"""Import the custom classes that a config refers to, and the packages of optional extras."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rest_core.errors import ConfigError


def import_class(path: str, setting: str) -> Any:
    """Import a class from an installed package, or else from the working directory.

    Args:
        path: The class, as `package.module:Name`.
        setting: The name of the setting that contains `path`, for the error message.

    Raises:
        ConfigError: If the import fails.
    """
    try:
        with _working_directory_on_path():
            return pkgutil.resolve_name(path)
    except Exception as error:  # The user's module can raise anything, and its exception may contain a secret.
        raise ConfigError(f"{setting}: cannot import `{path}` (expected package.module:Name): {error}") from None


def require_extra(extra: str, module_name: str, feature: str) -> None:
    """Import a module that an extra of singer-rest installs.

    Args:
        extra: The name of the extra.
        module_name: The module to import.
        feature: The option or setting that needs it, for the error message.

    Raises:
        ConfigError: If the import fails. The message gives the install command.
    """
    try:
        importlib.import_module(module_name)
    except ImportError as error:
        raise ConfigError(
            f"{feature} requires {module_name}, which cannot be imported ({error}). Install the `{extra}` extra from "
            f"the project's path or git URL: pip install 'PATH[{extra}]', or pip install 'singer-rest[{extra}]@git+URL'"
        ) from error


@contextmanager
def _working_directory_on_path() -> Iterator[None]:
    """Append the working directory to `sys.path` for the duration of the block, unless it is already there."""
    working_directory = str(Path.cwd())
    if working_directory in sys.path:
        yield
        return

    sys.path.append(working_directory)
    try:
        yield
    finally:
        sys.path.remove(working_directory)

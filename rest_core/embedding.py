"""What the Python APIs of both plugins share: the `config` argument, and the errors that reach the host program."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rest_core.config.loader import load_config_file
from rest_core.errors import ConfigError, RestError
from rest_core.helpers.masking import mask_text

type ConfigSource = Mapping[str, Any] | str | os.PathLike[str]


def read_config_source(config: ConfigSource) -> Mapping[str, Any]:
    """Return the settings of a mapping, in which each path object becomes a string, or of a JSON or YAML file.

    Raises:
        ConfigError: If `config` has another type, or the file cannot be read.
    """
    if isinstance(config, (str, os.PathLike)):
        return load_config_file(os.fspath(config))
    if not isinstance(config, Mapping):
        raise ConfigError(f"`config` must be a mapping or a file path, but its type is {type(config).__name__}")
    try:
        return {name: _convert_paths(value) for name, value in config.items()}
    except RecursionError:
        raise ConfigError("The config is nested too deeply, or has a value that contains itself") from None


def _convert_paths(value: Any) -> Any:
    match value:
        case dict():
            return {key: _convert_paths(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_convert_paths, value))
        case os.PathLike():
            return os.fspath(value)
    return value


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise an `OSError` as a `RestError`, and mask the secrets in the messages that a traceback would show.

    A command masks an error when it logs it. A host program logs the exception itself.
    """
    try:
        yield
    except OSError as error:
        raise RestError(mask_text(str(error))) from None
    except RestError as error:
        _mask_error_chain(error)
        raise


def _mask_error_chain(error: BaseException) -> None:
    message = str(error)
    if mask_text(message) != message:
        error.args = (mask_text(message),)
    cause = error.__cause__ or error.__context__
    if isinstance(cause, RestError):
        _mask_error_chain(cause)
    elif cause:  # A library's exception may format its message from attributes.
        error.__cause__ = None

"""Regular expressions that are compiled on first use. A typical run uses a quarter of the module-level patterns."""

import re
from typing import Any, cast


class LazyPattern:
    """A proxy for `re.Pattern` that compiles `pattern` when any other attribute is first read."""

    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)  # Later reads bypass `__getattr__`.
        return value


def compile_lazily[T: (str, bytes)](pattern: T, flags: int = re.NOFLAG) -> re.Pattern[T]:
    """Like `re.compile`, but compile on first use. Call the result's methods: the functions of `re` reject a proxy."""
    return cast("re.Pattern[T]", LazyPattern(pattern, flags))

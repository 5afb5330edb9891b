"""Regular expressions that are compiled on first use."""

import importlib
import pkgutil
import re

import pytest

from rest_core.helpers.patterns import LazyPattern, compile_lazily


def test_lazy_pattern_applies_flags():
    pattern = compile_lazily("a(b)", re.IGNORECASE)

    assert pattern.findall("AB ab") == ["B", "b"]


def test_pattern_is_not_compiled_before_first_use():
    pattern = compile_lazily("(")

    with pytest.raises(re.PatternError):
        pattern.search("")


@pytest.mark.parametrize("package_name", ["rest_core", "tap_rest", "target_rest"])
def test_every_lazy_pattern_compiles(package_name):
    package = importlib.import_module(package_name)
    module_infos = pkgutil.walk_packages(package.__path__, f"{package_name}.")
    modules = [importlib.import_module(module_info.name) for module_info in module_infos]

    patterns = [value for module in modules for value in vars(module).values() if type(value) is LazyPattern]

    assert patterns
    assert all(pattern.groups >= 0 for pattern in patterns)

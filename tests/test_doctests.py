"""The examples in the package's docstrings."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import xploss

PACKAGE = Path(xploss.__file__).parent
# Only modules with examples are imported, because some of the others need a framework.
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_print_what_they_show(module):
    failed, attempted = doctest.testmod(import_module(module), verbose=False)

    assert attempted
    assert not failed

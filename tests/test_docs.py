"""Runs the Python examples in the README and the docs, each page in a process of its own."""

import re

import pytest

from tests.support.process import ROOT, run_python

pytestmark = pytest.mark.parity

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run_and_print_what_follows_them(page):
    blocks = BLOCK.findall(page.read_text())
    printed = run_python("\n".join(code for code, _ in blocks), KERAS_BACKEND="jax")
    for _, output in blocks:
        assert output.strip() in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []

"""Runs the Python examples in the README and the docs, each page in a process of its own."""

import re

import pytest

from docs.examples import outputs, script
from tests.support.process import ROOT, run_python

pytestmark = pytest.mark.parity

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def links(page):
    return re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda p: p.name)
def test_examples_run_and_give_what_the_page_shows(page, tmp_path):
    # What an example saves must not land in the checkout.
    source = f"import os; os.chdir({str(tmp_path)!r})\n{script(page)}"
    printed = run_python(source, KERAS_BACKEND="jax", MPLBACKEND="agg")

    for output in outputs(page):
        assert output in printed
    if page.name == "tutorial.md":
        drawn = {f"images/{picture.name}" for picture in tmp_path.iterdir()}
        assert drawn == {link for link in links(page) if link.startswith("images/")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    assert [link for link in links(page) if not (page.parent / link).exists()] == []

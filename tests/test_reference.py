"""The generated reference page."""

import runpy
from importlib import import_module

import pytest

from tests.support.process import ROOT
from xploss._core.registry import REGISTRY

REFERENCE = runpy.run_path(str(ROOT / "docs" / "reference.py"))
ENTRIES = [entry for family in REFERENCE["CATALOGUE"].values() for entry in family.items()]


def test_it_lists_every_function_once():
    assert sorted(name for name, _ in ENTRIES) == sorted(REGISTRY)


def test_it_is_current():
    page = REFERENCE["PAGE"].read_text(encoding="utf-8")

    assert page == REFERENCE["render"](), "run: python docs/reference.py"


@pytest.mark.parity
@pytest.mark.parametrize("peer", REFERENCE["PEERS"])
def test_each_peer_has_the_names_that_it_is_given(peer, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    module = import_module(REFERENCE["PEERS"][peer])
    names = {name.split()[0] for _, peers in ENTRIES for name in peers.get(peer, ())}

    assert names
    assert [name for name in names if not hasattr(module, name)] == []

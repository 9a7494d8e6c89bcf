"""The saved form. The files of version 1 were written once, and are never written again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import xploss
from tests.support.cases import each
from tests.tally.parts import SCORES, named
from xploss import Tally, tally

HERE = Path(__file__).parent
PREDICTION = np.array([[0.5, 0.25], [0.125, 0.75], [0.875, 0.125], [0.25, 0.625], [0.375, 0.5]])
TARGET = np.array([[0.75, 0.125], [0.25, 1.0], [0.5, 0.25], [0.0, 0.875], [0.625, 0.375]])
LABELS = np.array([0, 1, 0, 1, 1])
CALLS = {
    "huber": {"delta": 0.2, "axis": 0},
    "mae": {"reduction": "sum"},
    "r2": {"multioutput": np.array([1.0, 3.0])},
    "explained_variance": {"multioutput": "raw_values", "force_finite": False},
    "d2_tweedie": {"power": 1},
    "dice": {"smooth": 1.0},
    "generalized_dice": {"per_class": True, "epsilon": 0.5},
    "d2_cross_entropy": {"target": LABELS},
    "d2_brier": {"target": LABELS},
    **{name: {} for name in ("sse", "sst", "rmse", "rmsle", "max_error", "regression_report")},
}
"""The files hold the tallies of each call's first three samples."""


def arguments(name, samples):
    given = {"target": TARGET, **CALLS[name]} | (
        {} if name == "sst" else {"prediction": PREDICTION}
    )
    return {k: x[samples] if k in ("prediction", "target") else x for k, x in given.items()}


def from_json(name):
    saved = json.loads((HERE / "version_1.json").read_text(encoding="utf-8"))[name]
    header = np.frombuffer(json.dumps(saved.pop("header")).encode(), np.uint8)
    return Tally.from_arrays({"header": header, **{k: np.array(x) for k, x in saved.items()}})


def from_pickle(name):
    return pickle.loads((HERE / "version_1.pickle").read_bytes())[name]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("load", [from_json, from_pickle])
def test_version_1_opens_and_goes_on_merging(load, name):
    function = getattr(xploss, name)

    total = load(name) + tally(function, **arguments(name, slice(3, None)))

    np.testing.assert_allclose(total.value(), function(**arguments(name, slice(None))), rtol=1e-12)


def test_every_score_that_streams_has_a_saved_example():
    assert {case.name for case in SCORES} <= CALLS.keys()


@each(named("softmax_cross_entropy", "r2", "generalized_dice"))
def test_a_tally_comes_back_from_a_file_bit_for_bit(case, tmp_path):
    case = case.astype(np.float32)
    original = tally(case.function, case.x, **case.keywords)
    np.savez(tmp_path / "tally.npz", **original.to_arrays())

    with np.load(tmp_path / "tally.npz") as arrays:
        copies = Tally.from_arrays(arrays), pickle.loads(pickle.dumps(original))

    for copy in copies:
        np.testing.assert_array_equal(
            (copy + original).value(), (original + original).value(), strict=True
        )


def test_a_tally_of_nothing_is_saved_too():
    assert repr(Tally.from_arrays(Tally().to_arrays())) == "Tally()"


def test_the_arrays_are_the_callers_own():
    original = tally(xploss.sse, [2.0], [0.0])
    arrays = original.to_arrays()
    copy = Tally.from_arrays(arrays)

    arrays["total.value"][:] = 0

    assert original.value() == copy.value() == 4


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"format": np.array(2)}, "the format is version 2"),
        ({"header": None}, "arrays has no 'header'"),
        ({"header": np.zeros(3, np.uint8)}, "the header is damaged"),
        ({"total.carry": None}, "arrays has no 'total.carry'"),
        ({"total.carry": np.zeros(1, np.float16)}, "the arrays' shapes or dtypes have changed"),
    ],
)
def test_damaged_arrays_are_refused(change, text):
    arrays = tally(xploss.sse, [2.0], [0.0]).to_arrays() | change

    with pytest.raises(ValueError, match=rf"^Tally\.from_arrays: {text}"):
        Tally.from_arrays({name: x for name, x in arrays.items() if x is not None})

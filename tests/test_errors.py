"""An error names the function, the argument, what arrived and the way out, on every backend."""

import re

import numpy as np
import pytest

import xploss
from tests.support.backends import LIBRARIES, on

VECTOR, MATRIX, LABELS = np.ones(3), np.ones((3, 4)), np.zeros(3, np.int64)
CALLS = {
    "mse": (MATRIX, MATRIX),
    "huber": (MATRIX, MATRIX),
    "r2": (MATRIX, MATRIX),
    "cosine_distance": (MATRIX, MATRIX),
    "sigmoid_cross_entropy": (MATRIX, MATRIX),
    "binary_cross_entropy": (MATRIX, MATRIX),
    "softmax_cross_entropy": (MATRIX, LABELS),
}
"""Valid calls, which each row below spoils with some keywords."""
CE = "softmax_cross_entropy"

VALUE_ERRORS = [
    ("mse", {"prediction": VECTOR[:, None], "target": VECTOR}, "(3, 1)", "prediction[..., 0]"),
    ("mse", {"prediction": VECTOR, "target": VECTOR[:, None]}, "(3, 1)", "target[..., 0]"),
    ("mse", {"target": MATRIX[:1]}, "target has shape (1, 4)", "Reshape one of them"),
    ("mse", {"target": [[1.0], [1.0, 2.0]]}, "target is a ragged list", "Pad it"),
    ("mse", {"weight": VECTOR}, "weight has shape (3,)", "Pass weight[:, None]."),
    ("mse", {"mask": MATRIX[0] > 0}, "mask has shape (4,)", "Pass mask[None, :]."),
    ("mse", {"reduction": "avg"}, "reduction is 'avg'", '"mean", "sum" or "none"'),
    ("mse", {"axis": 2}, "axis is 2", "from -2 to 1"),
    ("mse", {"axis": (0, -2)}, "axis is (0, -2)", "Name each once"),
    ("mse", {"axis": 0, "reduction": "none"}, "axis is 0", "Leave axis out"),
    ("mse", {"denominator": 2.0, "reduction": "sum"}, "reduction is 'sum'", "Leave one"),
    ("mse", {"denominator": VECTOR, "axis": 0}, "denominator has shape (3,)", "(4,)"),
    ("huber", {"delta": 0.0}, "delta is 0.0", "above 0"),
    ("huber", {"delta": float("nan")}, "delta is nan", "above 0"),
    ("huber", {"delta": VECTOR}, "delta has shape (3,)", "lines up with the last axes"),
    ("r2", {"multioutput": "mean"}, "multioutput is 'mean'", '"uniform_average"'),
    ("r2", {"multioutput": VECTOR}, "multioutput has shape (3,)", "one weight for each output"),
    ("cosine_distance", {"feature_axis": 2}, "feature_axis is 2", "from -2 to 1"),
    ("sigmoid_cross_entropy", {"target": -MATRIX}, "target[0, 0] is -1", "(target + 1) / 2"),
    ("binary_cross_entropy", {"prediction": 2 * MATRIX}, "is 2", "use sigmoid_cross_entropy"),
    (CE, {"target": np.array([0, 4, 1])}, "target[1] is 4", "below 4", "ignore_index"),
    (CE, {"target": LABELS - 100, "ignore_index": None}, "target[0] is -100", "ignore_index"),
    (CE, {"target": LABELS[:, None]}, "target has shape (3, 1)", "Pass target[..., 0]."),
    (CE, {"target": np.zeros(4, np.int64)}, "target has shape (4,)", "pass class_axis=0"),
    (CE, {"prediction": MATRIX[:, :0]}, "no classes", "at least one class"),
    (CE, {"class_weight": VECTOR}, "class_weight has shape (3,)", "there are 4 classes"),
    (CE, {"weight": VECTOR[:, None]}, "weight has shape (3, 1)", "Pass weight[..., 0]."),
    (CE, {"label_smoothing": VECTOR}, "label_smoothing has shape (3,)", "Pass a scalar"),
]
TYPE_ERRORS = [
    ("mse", {"sample_weight": VECTOR}, "no keyword 'sample_weight'", "Did you mean weight?"),
    ("mse", {"foo": 1}, "no keyword 'foo'", "It takes weight, mask"),
    ("mse", {"mask": MATRIX}, "mask holds floats", "mask != 0"),
    ("mse", {"axis": 0.0}, "axis is 0.0", "Pass a Python integer"),
    ("mse", {"target": MATRIX.astype(np.complex64)}, "target has dtype complex64", "real numbers"),
    ("mse", {"target": None}, "target has dtype object", "real numbers"),
    ("huber", {"delta": None}, "delta is None", "leave it out"),
    (CE, {"target": VECTOR}, "holds floats", "Convert it to integers"),
    (CE, {"ignore_index": 0.5}, "ignore_index is 0.5", "Pass an integer or None"),
]


@on(*LIBRARIES)
@pytest.mark.parametrize(
    ("error", "name", "keywords", "phrases"),
    [
        pytest.param(error, name, keywords, phrases, id=f"{name}: {phrases[0]}")
        for error, rows in ((ValueError, VALUE_ERRORS), (TypeError, TYPE_ERRORS))
        for name, keywords, *phrases in rows
    ],
)
def test_an_error_says_what_arrived_and_the_way_out(backend, error, name, keywords, phrases):
    keywords = dict(zip(("prediction", "target"), CALLS[name], strict=True)) | keywords
    pattern = ".*".join(map(re.escape, phrases))

    with pytest.raises(error, match=f"^{name}: .*{pattern}"):
        backend.value(getattr(xploss, name), keywords.pop("prediction"), **keywords)


def test_a_masked_array_is_refused_because_its_mask_would_be_lost():
    with pytest.raises(TypeError, match=r"^mse: target is a NumPy masked array.*target\.data"):
        xploss.mse(VECTOR, np.ma.masked_array(VECTOR, [0, 1, 0]))


@pytest.mark.torch
def test_a_sparse_tensor_is_refused():
    import torch

    with pytest.raises(TypeError, match=r"^mse: target is a sparse.*to_dense\(\)"):
        xploss.mse(torch.ones(3), torch.ones(3).to_sparse())


@pytest.mark.torch
def test_tensors_on_two_devices_are_refused():
    import torch

    with pytest.raises(ValueError, match=r"^mse: target is on cpu.*target\.to\('meta'\)"):
        xploss.mse(torch.ones(3, device="meta"), torch.ones(3))

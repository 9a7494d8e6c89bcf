"""Calls that between them take every branch of the loop nest, on either device."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

import xploss


class Layout(NamedTuple):
    name: str
    shape: tuple
    keywords: dict = {}  # noqa: RUF012
    """A tuple for `weight`, `mask`, `delta` or `class_weight` is the shape of a random array."""
    dtype: str = "float32"
    view: str = "dense"
    labels: bool = False


CE = "softmax_cross_entropy"
LAYOUTS = {
    "shorter than a vector": Layout("huber", (5,)),
    "several parts and a tail": Layout("huber", (150_001,), {"delta": 0.5}),
    "unreduced": Layout("log_cosh", (70_003,), {"reduction": "none"}),
    "float64 with a number": Layout("huber", (9001,), {"delta": 0.1}, "float64"),
    "float16": Layout("sigmoid_cross_entropy", (5000,), {"reduction": "sum"}, "float16"),
    "bfloat16": Layout("sigmoid_focal", (5000,), {"reduction": "sum"}, "bfloat16"),
    "weight and mask": Layout("mse", (300, 41), {"weight": (300, 41), "mask": (300, 41)}),
    "a weight for each short row": Layout("mae", (2001, 3), {"weight": (2001, 1)}),
    "a mask for each long row": Layout("mse", (19, 700), {"mask": (19, 1)}),
    "an option for each column": Layout("huber", (50, 37), {"delta": (37,)}),
    "four dimensions that do not merge": Layout("mse", (3, 5, 18, 20), {"weight": (3, 1, 18, 1)}),
    "every other element": Layout("mse", (40, 51), view="sliced"),
    "transposed against its target": Layout("mse", (40, 51), {"reduction": "none"}, view="fortran"),
    "the last axis": Layout("mse", (67, 130), {"axis": -1, "weight": (67, 130)}),
    "the first axis": Layout("mse", (5003, 35), {"axis": 0}),
    "two long columns": Layout("mse", (70_001, 2), {"axis": 0, "mask": (70_001, 1)}),
    "axes on both sides": Layout("mae", (6, 7, 9, 10), {"axis": (0, 2, 3)}),
    "an axis of size 1": Layout("mse", (100, 1), {"axis": 1}),
    "few classes": Layout(CE, (1003, 5), labels=True),
    "two classes": Layout(CE, (1003, 2), labels=True, dtype="bfloat16"),
    "one row": Layout(CE, (1, 40), labels=True),
    "classes with a tail": Layout(CE, (777, 100), {"class_weight": (100,)}, labels=True),
    "a row longer than a tile": Layout(CE, (2, 25_129), labels=True),
    "odd rows that fit a tile": Layout(CE, (5, 4099), {"class_weight": (4099,)}, labels=True),
    "long 16-bit rows": Layout(CE, (2, 20_005), {"z_loss": 0.01}, "bfloat16", labels=True),
    "long smoothed rows": Layout(
        CE, (2, 16_400), {"label_smoothing": 0.1, "softcap": 5.0}, "bfloat16", labels=True
    ),
    "long unreduced rows": Layout(CE, (2, 17_001), {"reduction": "none"}, "float16", labels=True),
    "smoothed bfloat16 rows": Layout(
        CE, (9, 2048), {"label_smoothing": 0.1, "reduction": "sum"}, "bfloat16", labels=True
    ),
    "classes across memory": Layout(CE, (2, 21, 9, 11), {"class_axis": 1}, labels=True),
    "many classes across memory": Layout(CE, (2, 300, 40), {"class_axis": 1}, labels=True),
    "rows reduced along one axis": Layout(CE, (4, 9, 33), {"axis": 1}, labels=True),
    "strided rows": Layout(CE, (40, 51), {"reduction": "none"}, view="sliced", labels=True),
    "distributions": Layout("softmax_kl_divergence", (35, 70), {"mask": (35,)}, "float64"),
    "probabilities": Layout("categorical_cross_entropy", (35, 7), labels=True),
    "pairs in strided rows": Layout("multiclass_sparsemax", (35, 41), view="sliced", labels=True),
    "statistics of classes": Layout("d2_brier", (35, 7), labels=True),
    "vectors": Layout("cosine_distance", (45, 300), {"weight": (45,)}),
    "a score in stages": Layout("r2", (70_001,)),
    "a score over columns": Layout(
        "r2", (900, 3), {"multioutput": "variance_weighted", "weight": (900, 1)}
    ),
    "a root for each row": Layout("rmse", (20, 90), {"axis": 1}),
}


def build(layout, seed=0):
    """The function, its prediction and its keywords, as NumPy arrays."""
    rng, shape, keywords = np.random.default_rng(seed), layout.shape, dict(layout.keywords)
    dtype = ml_dtypes.bfloat16 if layout.dtype == "bfloat16" else layout.dtype
    wide = (*shape[:-1], 2 * shape[-1]) if layout.view == "sliced" else shape
    bounded = layout.name in ("categorical_cross_entropy", "d2_brier")
    prediction = (rng.uniform(0.01, 1, wide) if bounded else rng.normal(0, 2, wide)).astype(dtype)
    if layout.view == "sliced":
        prediction = prediction[..., ::2]
    elif layout.view == "fortran":
        prediction = np.asfortranarray(prediction)
    if layout.labels:
        axis = keywords.get("class_axis", -1)
        target = rng.integers(shape[axis], size=np.delete(shape, axis))
        target.reshape(-1)[1::7] = -100
    else:
        target = rng.uniform(0, 1, shape).astype(dtype)
    for name in ("weight", "mask", "delta", "class_weight"):
        if isinstance(keywords.get(name), tuple):
            draws = rng.uniform(0.1, 1, keywords[name])
            keywords[name] = draws > 0.4 if name == "mask" else draws.astype(dtype)
    return getattr(xploss, layout.name), prediction, {"target": target, **keywords}


def check(layout, backend):
    """The kernels' value, gradient and curvature match the formula in float64 on NumPy."""
    function, prediction, keywords = build(layout)
    with xploss.engine("portable"):
        exact = prediction.astype(np.float64)
        value, slope = xploss.value_and_grad(function)(exact, **keywords)
        curvature = xploss.hessian_diagonal(function)(exact, **keywords)

    def close(got, right, precision):
        assert got.shape == right.shape
        eps = float(ml_dtypes.finfo(precision).eps)
        tolerance = eps * (2 if np.dtype(precision).itemsize == 2 else 64)
        np.testing.assert_allclose(got.astype(float), right, 0, tolerance * np.abs(right).max())

    got_value, got_slope = backend.derivatives(function, prediction, 1, **keywords)
    close(got_value, value, np.float64 if layout.dtype == "float64" else np.float32)
    close(got_slope, slope, prediction.dtype)
    if layout.shape[0] < 10 and prediction.size < 10_000:
        close(
            backend.hessian_diagonal(function, prediction, **keywords), curvature, prediction.dtype
        )

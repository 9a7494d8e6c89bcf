"""Kernels compare every pair in a short row, and pause for a sort in a long one."""

import numpy as np
import pytest

import xploss
from tests.support.backends import (
    JAX_JIT,
    JAX_KERNELS,
    NUMPY_FUSED,
    NUMPY_PORTABLE,
    TORCH_FUSED,
    on,
)
from tests.support.oracle import assert_all_close

LENGTHS = pytest.mark.parametrize(
    "classes", [1, 6, pytest.param(64, marks=pytest.mark.exhaustive), 65]
)


def tied(classes):
    """Scores on a grid, so that many pairs tie and many lie on a kink."""
    rng = np.random.default_rng(classes)
    return rng.integers(-4, 5, (19, classes)) / 2, rng


@on(NUMPY_PORTABLE, NUMPY_FUSED, TORCH_FUSED, JAX_JIT)
@LENGTHS
def test_multilabel_margin_counts_a_pair_on_its_kink(backend, classes):
    scores, rng = tied(classes)
    present = rng.random(scores.shape) < 0.4
    gaps = 1 + scores[:, :, None] - scores[:, None, :]
    costly = ~present[:, :, None] & present[:, None, :] & (gaps >= 0)

    found = backend.value_and_grad(
        xploss.multilabel_margin, scores, target=present, reduction="sum"
    )

    slope = costly.sum(2) - costly.sum(1)
    assert_all_close(found, [np.asarray((gaps * costly).sum() / classes), slope / classes])


@on(NUMPY_FUSED, TORCH_FUSED)
@LENGTHS
def test_sparsemax_has_the_slope_of_a_projection_found_by_bisection(backend, classes):
    logits, rng = tied(classes)
    logits[:, 1::3] = -np.inf
    labels = 3 * rng.integers((classes + 2) // 3, size=len(logits))
    cut, step = logits.max(1, keepdims=True) - 1, 1.0
    while (step := step / 2) > 1e-18:
        cut += step * (np.maximum(logits - (cut + step), 0).sum(1, keepdims=True) >= 1)

    _, slope = backend.value_and_grad(
        xploss.multiclass_sparsemax, logits, target=labels, reduction="sum"
    )

    projection = np.maximum(logits - cut, 0)
    np.testing.assert_allclose(slope, projection - np.eye(classes)[labels], atol=1e-13)


@on(JAX_KERNELS)
def test_xla_sorts_no_short_rows(backend):
    logits, rng = tied(6)
    labels = rng.integers(6, size=len(logits))

    found = backend.derivatives(xploss.multiclass_sparsemax, logits, 1, target=labels)

    expected = NUMPY_PORTABLE.value_and_grad(xploss.multiclass_sparsemax, logits, target=labels)
    assert_all_close(found, expected)

"""NT-Xent and circle loss against their definitions, on each backend."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xploss
from tests.sequence import reference
from tests.sequence.marks import sparing
from tests.support import backends as b
from tests.support.backends import on

RNG = np.random.default_rng(0)
X, BANK = (RNG.normal(size=(n, 3)).astype(np.float32).astype(float) / 2 for n in (7, 5))
LABELS, BANK_LABELS = np.array([5, -1, 5, 9, -1, 5, 2]), np.array([5, 9, 9, -1, 4])
WEIGHT = np.linspace(0.5, 2, 7)
CHUNKED = {"memory_budget": 200}
BANKED = {"references": BANK, "reference_target": BANK_LABELS}

CASES = {
    "ntxent": ("ntxent", {"temperature": 0.5}),
    "ntxent-cold": ("ntxent", {"temperature": 1e-3}),
    "circle": ("circle", {"gamma": 4.0, "margin": 0.25}),
    "circle-steep": ("circle", {"gamma": 1024.0, "margin": 0.25}),
    "circle-bank": ("circle", {"gamma": 4.0, "normalize": True, **BANKED}),
}


@cache
def expected(case):
    name, keywords = CASES[case]
    entries = getattr(reference, name)
    return reference.value_and_grad(
        lambda x: reference.mean(entries(x, LABELS, **keywords), WEIGHT), X
    )


@on(*b.MAIN)
@pytest.mark.parametrize("case", ["ntxent", "circle-bank"])
def test_masked_rows_are_as_if_removed(backend, case):
    (name, keywords), (loss, gradient) = CASES[case], expected(case)
    x, mask = np.insert(X, 2, np.nan, 0), np.arange(8) != 2
    keywords = keywords | {"target": np.insert(LABELS, 2, 5), "mask": mask, **CHUNKED}
    keywords["weight"] = np.insert(WEIGHT, 2, np.nan)
    value, slope = backend.derivatives(getattr(xploss, name), x, 1, **keywords)
    assert_allclose(value, loss, rtol=1e-12)
    assert_allclose(slope[mask], gradient, atol=1e-12 * abs(gradient).max())
    assert not slope[2].any()


@sparing(*b.MAIN)
@pytest.mark.parametrize("case", ["ntxent-cold", "circle-steep"])
def test_logits_beyond_the_range_of_exp(backend, case):
    test_masked_rows_are_as_if_removed(backend, case)


@sparing(*b.MAIN, b.STRICT)
@pytest.mark.parametrize("case", ["ntxent", "circle"])
def test_each_anchors_loss_in_float32(backend, case):
    name, keywords = CASES[case]
    losses = [float(loss) for loss, _ in getattr(reference, name)(X, LABELS, **keywords)]
    keywords = keywords | {"target": LABELS, "reduction": "none", "weight": WEIGHT, **CHUNKED}
    value = backend.value(getattr(xploss, name), X.astype(np.float32), **keywords)
    assert value.dtype == np.float32
    assert_allclose(value, WEIGHT * losses, rtol=3e-6)


@on(b.STRICT)
def test_the_mean_needs_only_the_array_api(backend):
    (_, keywords), mask = CASES["circle-bank"], np.ones(7, bool)
    value = backend.value(xploss.circle, X, target=LABELS, weight=WEIGHT, mask=mask, **keywords)
    assert_allclose(value, expected("circle-bank")[0])


def _slope_by(backend, function, name, keywords):
    def moved(x, /, **others):
        return function(**others, **{name: x})

    others = {"embeddings": X, "target": LABELS, **keywords}
    return backend.derivatives(moved, np.asarray(others.pop(name)), 1, **others)


@on(b.NUMPY_FUSED, b.TORCH_FUSED, b.CUDA_FUSED, b.JAX_JIT)
def test_the_temperature_is_learnable(backend):
    found = _slope_by(backend, xploss.ntxent, "temperature", {"temperature": 0.5})
    exact = reference.value_and_grad(
        lambda t: reference.mean(reference.ntxent(X, LABELS, t[()])), 0.5
    )
    assert_allclose(found, exact)


@sparing(b.NUMPY_FUSED, b.TORCH_FUSED, b.CUDA_FUSED, b.JAX_JIT)
def test_references_get_gradients_and_can_be_masked(backend):
    def exact(bank):
        keywords = {"gamma": 4, "remove_diagonal": True}
        return reference.mean(reference.circle(X, LABELS, bank, BANK_LABELS, **keywords))

    keywords = {
        "references": np.append(BANK, [[np.nan] * 3], 0),
        "reference_target": np.append(BANK_LABELS, 2),
        "reference_mask": np.arange(6) < 5,
    }
    keywords |= {"gamma": 4.0, "remove_diagonal": True}
    value, slope = _slope_by(backend, xploss.circle, "references", keywords)
    loss, gradient = reference.value_and_grad(exact, BANK)
    assert_allclose(value, loss)
    assert_allclose(slope, np.append(gradient, [[0] * 3], 0), atol=1e-13)


@sparing(b.TORCH_FUSED, b.CUDA_FUSED, b.JAX_JIT)
def test_second_derivatives_are_right(backend):
    vector, step = np.random.default_rng(1).normal(size=X.shape), 1e-6
    keywords = {"target": LABELS, "temperature": 0.5, **CHUNKED}
    ahead, behind = (
        xploss.value_and_grad(xploss.ntxent)(X + h * vector, **keywords)[1] for h in (step, -step)
    )
    found = backend.hessian_times(xploss.ntxent, X, vector, **keywords)
    assert_allclose(found, (ahead - behind) / (2 * step), atol=1e-7)


@on(b.NUMPY_FUSED, b.TORCH_FUSED, b.CUDA_FUSED)
def test_ntxent_ignores_length_and_a_zero_vector_has_no_gradient(backend):
    scales = np.array([1e-200, 1e200, 1, 0, 3, 1, 1])[:, None]
    loss = float(reference.mean(reference.ntxent(X * (scales > 0), LABELS)))
    value, slope = backend.derivatives(xploss.ntxent, X * scales, 1, target=LABELS)
    assert_allclose(value, loss)
    assert np.isfinite(slope).all()
    assert not slope[3].any()


@on(b.NUMPY_PORTABLE, b.TORCH_PORTABLE)
@pytest.mark.parametrize("name", ["ntxent", "circle"])
@pytest.mark.parametrize("labels", [[], [3], [1, 2, 3], [4, 4, 4]], ids=str)
def test_without_positives_or_negatives_the_loss_is_zero(backend, name, labels):
    x, labels = X[: len(labels)], np.array(labels, int)
    value, slope = backend.derivatives(getattr(xploss, name), x, 1, target=labels)
    assert value == 0
    assert not slope.any()


@on(*b.NUMPY)
@pytest.mark.parametrize("name", ["ntxent", "circle"])
def test_nan_in_a_kept_embedding_gives_nan(backend, name):
    x = np.insert(X, 0, np.nan, 0)
    assert np.isnan(backend.value_and_grad(getattr(xploss, name), x, target=np.arange(8))[0])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(*[st.lists(st.tuples(st.integers(-1, 2), st.booleans()), min_size=1, max_size=6)] * 2)
def test_total_weight_counts_what_the_mean_is_over(anchors, references):
    (labels, mask), (theirs, keep) = (
        map(np.array, zip(*x, strict=True)) for x in (anchors, references)
    )
    same = labels[:, None] == labels
    pairs = (same & mask & mask[:, None]).sum() - mask.sum()
    assert xploss.total_weight(xploss.ntxent, labels, mask=mask) == pairs
    same = labels[:, None] == theirs
    for skips in (False, True):
        positive = same & keep & ~(skips & np.eye(*same.shape, dtype=bool))
        count = (positive.any(1) & (~same & keep).any(1) & mask).sum()
        keywords = {"reference_target": theirs, "reference_mask": keep, "remove_diagonal": skips}
        assert (
            xploss.total_weight(xploss.circle, labels, mask=mask, weight=2.0, **keywords)
            == 2 * count
        )


@sparing(*b.LIBRARIES)
def test_total_weight_is_the_means_divisor(backend):
    keywords = backend.arrays({"target": LABELS, "weight": WEIGHT, "temperature": 0.5})
    with backend.active(X):
        count = xploss.total_weight(xploss.ntxent, **keywords)
        value = xploss.ntxent(backend.array(X), denominator=count, **keywords)
    assert_allclose(backend.numpy(value), expected("ntxent")[0], rtol=1e-6)


def test_numpy_never_holds_the_similarities():
    x, labels = np.ones((2000, 4), np.float32), np.arange(2000) // 2
    step, budget = xploss.value_and_grad(xploss.ntxent), 1 << 20
    step(x, labels, memory_budget=budget)
    tracemalloc.start()
    try:
        step(x, labels, memory_budget=budget)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * budget


@sparing(b.NUMPY_PORTABLE, b.TORCH_PORTABLE, b.JAX_JIT)
def test_a_bad_temperature_is_never_a_number(backend):
    keywords = {"target": LABELS, "temperature": np.array(-1.0)}
    if not backend.raises:
        assert np.isnan(backend.value(xploss.ntxent, X, **keywords))
        return
    with pytest.raises(ValueError, match="ntxent: temperature is -1, but must be finite and above"):
        backend.value(xploss.ntxent, X, **keywords)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"embeddings": X[None]}, ValueError, r"Pass shape \(count, features\)"),
        ({"target": LABELS[:, None]}, ValueError, r"Pass target\[:, 0\]"),
        ({"target": LABELS * 1.0}, TypeError, "Pass integer labels"),
        ({"references": BANK}, TypeError, "together"),
        ({**BANKED, "references": BANK[:, :2]}, ValueError, r"Pass shape \(count, 3\)"),
        ({**BANKED, "reference_mask": [True]}, ValueError, r"Pass shape \(5,\)"),
        ({"reference_mask": LABELS > 0}, TypeError, "no references"),
        ({"gamma": np.ones(7)}, ValueError, "Pass a scalar"),
        ({"gamma": 0}, ValueError, "gamma is 0"),
        ({"margin": np.array(-1.0)}, ValueError, "margin is -1"),
        ({"remove_diagonal": 1}, TypeError, "Pass True, False or None"),
        ({"axis": ()}, ValueError, "reduces nothing"),
        ({"memory_budget": 0}, ValueError, "memory_budget is 0"),
    ],
)
def test_errors_name_the_way_out(changes, error, message):
    with pytest.raises(error, match=f"circle: .*{message}"):
        xploss.circle(**{"embeddings": X, "target": LABELS, **changes})

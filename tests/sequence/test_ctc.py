"""CTC against a list of every path, on each backend."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import xploss
from tests.sequence import reference
from tests.sequence.marks import sparing
from tests.support import backends as b
from tests.support.backends import on

EVERY = (*b.MAIN, b.STRICT)

LABELS = np.array([[1, 2, 1], [2, 2, -7], [99, 0, 0], [1, 1, 2], [1, 5, 5], [0, 0, 0]])
SIZES = {"lengths": np.array([5, 4, 3, 3, 1, 0]), "target_lengths": np.array([3, 2, 0, 3, 1, 0])}
IMPOSSIBLE = 3


def batch(kind):
    """Logits with NaN in the padding."""
    x = np.random.default_rng(0).normal(size=(6, 5, 3)) * {"wide": 400}.get(kind, 1)
    if kind == "offset":
        x += 1e4
    if kind == "forbidden":
        x[0, 1, 0] = x[0, 0, 2] = x[1, 0, 0] = x[2, 1, 1] = x[4, 0, 1] = -np.inf
    x[np.arange(5) >= SIZES["lengths"][:, None]] = np.nan
    return x.astype(np.float32).astype(np.float64)


@cache
def expected(kind):
    x = batch(kind)
    losses, gradient = np.zeros(len(x)), np.zeros_like(x)
    for i, (time, count) in enumerate(zip(*SIZES.values(), strict=True)):
        losses[i], gradient[i, :time] = reference.ctc(x[i, :time], LABELS[i, :count])
    return losses, gradient


@on(*EVERY)
@pytest.mark.parametrize("kind", ["plain", "wide", "offset", "forbidden"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_value_and_gradient_match_the_sum_over_paths(backend, kind, dtype, tolerance):
    x, (losses, gradient) = batch(kind).astype(dtype), expected(kind)
    keywords = {"target": LABELS, "reduction": "none", **SIZES}
    value, slope = backend.derivatives(xploss.ctc, x, 1, **keywords)
    assert value.dtype == slope.dtype == dtype
    assert value[IMPOSSIBLE] == np.inf
    assert_allclose(value, losses, rtol=tolerance, atol=1e-15)
    assert_allclose(slope, gradient, atol=tolerance)
    assert not slope[gradient == 0].any() or kind == "wide"


@sparing(*EVERY)
def test_the_shared_keywords_and_torchs_conventions(backend):
    x, (losses, gradient) = batch("plain"), expected("plain")
    weight, mask = np.array([1.0, 2, 3, 4, np.nan, 5]), np.arange(6) != 4
    x[4], lengths = np.nan, np.where(mask, SIZES["lengths"], 77)
    keywords = SIZES | {"target": LABELS, "lengths": lengths, "weight": weight, "mask": mask}
    keywords |= {"zero_infinity": True, "per_label": True}
    scales = np.where(mask, weight, 0) / np.maximum(SIZES["target_lengths"], 1) / 15
    value, slope = backend.derivatives(xploss.ctc, x, 1, **keywords)
    assert_allclose(value, scales @ np.where(np.isinf(losses), 0, losses))
    assert_allclose(slope, scales[:, None, None] * gradient, atol=1e-14)


def test_total_weight_makes_micro_batches_add_up():
    x, weight = batch("plain"), np.arange(1.0, 7)
    whole = {"target": LABELS, "weight": weight, "mask": np.arange(6) != IMPOSSIBLE, **SIZES}
    parts = [(x[rows], {k: v[rows] for k, v in whole.items()}) for rows in np.s_[:2, 2:]]
    count = sum(xploss.total_weight(xploss.ctc, **keywords) for _, keywords in parts)
    assert count == 17
    total = sum(xploss.ctc(part, **keywords, denominator=count) for part, keywords in parts)
    assert_allclose(total, xploss.ctc(x, **whole))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_any_blank_labels_and_frame_mask(data):
    blank = data.draw(st.integers(-3, 2))
    labels = data.draw(st.lists(st.sampled_from(sorted({0, 1, 2} - {blank % 3})), max_size=3))
    frames = np.array(data.draw(st.lists(st.booleans(), max_size=5)), bool)
    x = np.random.default_rng(data.draw(st.integers(0, 99))).normal(size=(len(frames), 3)) * 3
    loss, gradient = reference.ctc(x[frames], labels, blank % 3)
    x[~frames] = np.inf
    for backend in b.NUMPY if len(frames) else b.NUMPY[:1]:
        keywords = {"target": np.array([labels], int), "frame_mask": frames[None], "blank": blank}
        value, slope = backend.value_and_grad(xploss.ctc, x[None], **keywords)
        assert_allclose(value, loss, rtol=1e-12, atol=1e-15)
        assert_allclose(slope[0, frames], gradient, atol=1e-13)
        assert not slope[0, ~frames].any()


@on(*EVERY)
def test_more_classes_than_states_and_one_that_is_certain(backend):
    x = np.random.default_rng(4).normal(size=(3, 6))
    x[0, 2], x[1, 4], x[2, 0] = -np.inf, 30, 800
    loss, gradient = reference.ctc(x, [2])
    x[2, 0] = np.inf
    value, slope = backend.derivatives(xploss.ctc, x[None], 1, target=np.array([[2]]))
    assert_allclose(value, loss)
    assert_allclose(slope[0], gradient, atol=1e-14)


@on(b.NUMPY_FUSED, b.TORCH_FUSED)
def test_the_kernel_keeps_float32s_digits_over_a_long_sequence(backend):
    """The paths that reach the end are thousands of nats behind those that wait in the blank."""
    time, count, gap = 1500, 300, 12.0
    x = np.zeros((1, time, 3), np.float32)
    x[..., 0] = gap
    labels = np.arange(count)[None] % 2 + 1
    # Paths with k frames in labels: cut those into runs, and share the rest out among the blanks.
    ks = np.arange(count, time + 1)
    ways = [math.comb(k - 1, count - 1) * math.comb(time - k + count, count) for k in ks]
    terms = np.array([math.log(n) for n in ways]) - gap * ks
    total = np.logaddexp.reduce(terms)
    value, slope = backend.derivatives(xploss.ctc, x, 1, target=labels)
    blank = 1 / (1 + 2 * math.exp(-gap))
    assert_allclose(value, -time * math.log(blank) - total, rtol=2e-7)
    in_blank = time - np.exp(terms - total) @ ks
    assert_allclose(slope[..., 0].sum(dtype=float), time * blank - in_blank, rtol=1e-6)


@sparing(*b.MAIN)
def test_a_confident_prediction_keeps_its_small_loss(backend):
    x = 20 * np.eye(3, dtype=np.float32)[[1, 0, 1]]
    value = backend.value(xploss.ctc, x[None], target=np.array([[1, 1]]))
    assert_allclose(value, reference.ctc(x, [1, 1])[0], rtol=1e-6)


@on(b.NUMPY_FUSED, b.TORCH_FUSED)
def test_strides_and_threads_do_not_change_the_result(backend):
    rng = np.random.default_rng(1)
    x, labels = rng.normal(size=(200, 9, 7)).astype(np.float32), rng.integers(1, 7, (9, 50))
    x = x.transpose(1, 0, 2)
    value, slope = backend.derivatives(xploss.ctc, x, 1, target=labels, reduction="none")
    for i in (0, 8):
        alone = backend.derivatives(xploss.ctc, x[i : i + 1].copy(), 1, target=labels[i : i + 1])
        assert_allclose(value[i], alone[0], rtol=1e-6)
        assert_allclose(slope[i], alone[1][0], atol=1e-6)


@on(b.NUMPY_FUSED, b.TORCH_FUSED, b.CUDA_FUSED)
def test_float16_computes_in_float32(backend):
    x, labels = np.random.default_rng(2).normal(size=(1, 4, 3)).astype(np.float16), [1, 2]
    value, slope = backend.derivatives(xploss.ctc, x, 1, target=np.array([labels], np.uint8))
    loss, gradient = reference.ctc(x[0], labels)
    assert (value.dtype, slope.dtype) == (np.float32, np.float16)
    assert_allclose(value, loss, rtol=1e-6)
    assert_array_equal(slope[0], gradient.astype(np.float16))


@on(*b.MAIN)
def test_nan_in_a_kept_frame_stays_in_its_sequence(backend):
    x, (losses, gradient) = batch("plain"), expected("plain")
    x[0, 2, 1] = x[IMPOSSIBLE, 0, 0] = np.nan
    value, slope = backend.derivatives(xploss.ctc, x, 1, target=LABELS, reduction="none", **SIZES)
    assert np.isnan(value[[0, IMPOSSIBLE]]).all()
    assert_allclose(value[1:3], losses[1:3])
    assert_allclose(slope[1:3], gradient[1:3], atol=1e-14)


@on(b.NUMPY_FUSED, b.STRICT, b.TORCH_FUSED, b.JAX_JIT, b.CUDA_FUSED)
@pytest.mark.parametrize(
    ("name", "index", "wrong", "message"),
    [
        ("target", (1, 1), 3, r"target\[1, 1\] is 3, but must be .* below 3"),
        ("target", (1, 0), 0, r"target\[1, 0\] is 0, .* not the blank.* pass target_lengths"),
        ("lengths", 1, 6, r"lengths\[1\] is 6, but must be between 0 and the 5 frames"),
        ("target_lengths", 1, -1, r"target_lengths\[1\] is -1"),
    ],
)
def test_a_bad_label_or_length_is_never_a_number(backend, name, index, wrong, message):
    keywords = {key: x.copy() for key, x in {"target": LABELS, **SIZES}.items()}
    keywords[name][index] = wrong
    if backend.raises:
        with pytest.raises(ValueError, match=f"ctc: {message}"):
            backend.value(xploss.ctc, batch("plain"), zero_infinity=True, **keywords)
    else:
        value, _ = backend.derivatives(xploss.ctc, batch("plain"), 1, reduction="none", **keywords)
        assert_array_equal(np.isnan(value), np.arange(6) == 1)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"prediction": np.zeros((5, 3))}, ValueError, r"prediction\[None\]"),
        ({"prediction": np.zeros((5, 2, 3))}, ValueError, "Swap the first two axes"),
        ({"target": np.ones((2, 1))}, TypeError, "target holds floats"),
        ({"lengths": [5]}, ValueError, r"lengths has shape \(1,\).*Pass shape \(2,\)"),
        ({"target_lengths": 1}, ValueError, r"target_lengths has shape \(\)"),
        ({"frame_mask": np.ones((2, 5))}, TypeError, "frame_mask holds floats"),
        ({"blank": 3}, ValueError, "blank is 3, but there are 3 classes"),
        ({"blank": 1.0}, TypeError, "Pass a Python integer"),
        ({"zero_infinity": 1}, TypeError, "Pass True or False"),
        ({"weight": np.ones((2, 5))}, ValueError, "weight has shape"),
        ({"input_lengths": [5, 5]}, TypeError, "Did you mean"),
    ],
)
def test_errors_name_the_way_out(changes, error, message):
    with pytest.raises(error, match=f"ctc: .*{message}"):
        xploss.ctc(**{"prediction": np.zeros((2, 5, 3)), "target": [[1], [2]], **changes})


@sparing(*b.LIBRARIES)
def test_an_empty_batch_costs_nothing(backend):
    x, labels = np.zeros((0, 4, 3), np.float32), np.zeros((0, 2), int)
    assert backend.value(xploss.ctc, x, target=labels) == 0


@on(*b.AUTODIFF)
def test_second_derivatives_are_right(backend):
    x, step = batch("forbidden"), 1e-5
    vector = np.random.default_rng(3).normal(size=x.shape)
    keywords = {"target": LABELS, "reduction": "sum", "zero_infinity": True, **SIZES}
    ahead, behind = (
        xploss.value_and_grad(xploss.ctc)(x + h * vector, **keywords)[1] for h in (step, -step)
    )
    found = backend.hessian_times(xploss.ctc, x, vector, **keywords)
    assert_allclose(found, (ahead - behind) / (2 * step), atol=1e-8)


def test_derivatives_that_numpy_lacks_are_refused():
    x, labels = np.zeros((1, 2, 2)), [[1]]
    with pytest.raises(TypeError, match="first derivatives by prediction"):
        xploss.hessian_diagonal(xploss.ctc)(x, labels)
    with pytest.raises(TypeError, match="first derivatives by prediction"):
        xploss.value_and_grad(xploss.ctc, "weight")(x, labels, weight=np.ones(1))


@sparing(*b.LIBRARIES)
def test_forward_probabilities_hold_every_prefixs_loss(backend):
    x = batch("plain")
    with backend.active(x):
        found = xploss.ctc_forward(backend.array(x), **backend.arrays({"target": LABELS, **SIZES}))
    blank, label, prefix = map(backend.numpy, found)
    assert_allclose(-prefix[range(6), SIZES["target_lengths"]], expected("plain")[0])
    assert prefix[1, 3] == -np.inf
    for t, n in [(0, 1), (2, 1), (3, 2), (4, 3)]:
        loss, _ = reference.ctc(x[0, : t + 1], LABELS[0, :n])
        assert_allclose(np.logaddexp(blank[0, t, n], label[0, t, n - 1]), -loss)

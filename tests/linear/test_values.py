"""Values and every gradient against float64, option by option and in combination."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xploss
from tests.linear import reference
from tests.linear.reference import CHUNKED, PAIRS, arguments, gradient, heads
from tests.support.backends import (
    AUTODIFF,
    CUDA_FUSED,
    JAX,
    LIBRARIES,
    MAIN,
    NUMPY,
    NUMPY_FUSED,
    STRICT,
    TORCH_FUSED,
    on,
)

CE, KL, STATS = PAIRS
OPTIONS = {"softcap": 3.0, "z_loss": 0.1, "label_smoothing": 0.2}
ARRAYS = ("bias", "class_weight", "weight", "mask")
CALLS = {
    "plain": (CE, arguments(CE)),
    **{name: (CE, arguments(CE, name)) for name in ARRAYS},
    **{name: (CE, arguments(CE, **{name: value})) for name, value in OPTIONS.items()},
    "everything": (CE, arguments(CE, *ARRAYS, **OPTIONS)),
    "everything, unreduced": (CE, arguments(CE, *ARRAYS, **OPTIONS, reduction="none")),
    "axis": (CE, arguments(CE, "class_weight", "weight", axis=1)),
    "sum": (CE, arguments(CE, reduction="sum", weight=0.5)),
    "denominator": (CE, arguments(CE, denominator=40.0)),
    "one token": (CE, arguments(CE, tokens=(), target=np.array(3))),
    "kl": (KL, arguments(KL)),
    "kl, everything": (
        KL,
        arguments(KL, "bias", "teacher_bias", "weight", "mask", temperature=2.0),
    ),
    "kl, unreduced": (KL, arguments(KL, "mask", reduction="none")),
}
STATS_CALLS = {
    "stats": (STATS, arguments(STATS)),
    "stats, everything": (STATS, arguments(STATS, "bias", "mask", softcap=3.0, temperature=0.7)),
}


def call(backend, method, name, keywords, *args):
    keywords = dict(keywords)
    return method(PAIRS[name][0], keywords.pop("hidden"), *args, **keywords, **CHUNKED)


def value_and_gradients(backend, name, keywords, by, upstream):
    if backend in NUMPY:
        places = tuple(0 if key == "hidden" else key for key in by)
        function = xploss.value_and_grad(PAIRS[name][0], places)
        with xploss.engine(backend.engine):
            return call(backend, lambda _, *a, **k: backend.call(function, *a, **k), name, keywords)
    value = call(backend, backend.value, name, keywords) if backend not in JAX else None
    return value, call(backend, backend.pull_back, name, keywords, tuple(by[1:]), upstream)


@on(*MAIN)
@pytest.mark.parametrize("label", CALLS | STATS_CALLS)
def test_value_and_every_gradient_match_float64(backend, label):
    name, keywords = (CALLS | STATS_CALLS)[label]
    if backend in NUMPY and name == STATS:
        pytest.skip("NumPy has no autodiff to combine two outputs with")
    if backend in JAX and label in (*ARRAYS, *OPTIONS):
        pytest.skip("each is an XLA program, and the combinations cover them")
    right = PAIRS[name][1](**keywords)
    # A different upstream gradient for each token, where the library can pass one.
    upstream = np.random.default_rng(1).uniform(-2, 2, right.shape)
    upstream = np.ones(right.shape) if backend in NUMPY else upstream

    value, slopes = value_and_gradients(backend, name, keywords, heads(keywords), upstream)

    value = call(backend, backend.value, name, keywords) if value is None else value
    assert_allclose(value, right, rtol=1e-12, atol=1e-14, strict=True)
    for by, slope in zip(heads(keywords), slopes, strict=True):
        expected = gradient(PAIRS[name][1], keywords, by, upstream)
        assert_allclose(slope, expected, atol=1e-12, strict=True, err_msg=by)


@on(*AUTODIFF)
def test_gradients_reach_weights_and_options(backend):
    numbers = {name: np.array(value) for name, value in OPTIONS.items()}
    keywords, by = arguments(CE, *ARRAYS, **numbers), ("weight", "class_weight", *OPTIONS)
    hidden = keywords.pop("hidden")

    with backend.active(hidden):
        _, slopes = xploss.value_and_grad(xploss.linear_cross_entropy, by)(
            backend.array(hidden), **backend.arrays(keywords), **CHUNKED
        )
    for name, slope in zip(by, slopes, strict=True):
        expected = gradient(reference.cross_entropy, keywords | {"hidden": hidden}, name)
        assert_allclose(backend.numpy(slope), expected, atol=1e-12, err_msg=name)


@on(*LIBRARIES, NUMPY_FUSED, TORCH_FUSED, CUDA_FUSED)
def test_token_stats_gives_all_three(backend):
    keywords = STATS_CALLS["stats, everything"][1]
    with backend.active(keywords["hidden"]):
        stats = xploss.linear_token_stats(**backend.arrays(keywords), **CHUNKED)
    log_probability, entropy, predicted = reference.token_stats(**keywords)
    assert_allclose(backend.numpy(stats.log_probability), log_probability, atol=1e-13)
    assert_allclose(backend.numpy(stats.entropy), entropy, atol=1e-13)
    assert_array_equal(backend.numpy(stats.predicted), predicted)


@on(STRICT)
@pytest.mark.parametrize("label", ["everything", "kl, everything"])
def test_any_array_api_library_gets_the_value(backend, label):
    name, keywords = CALLS[label]
    assert_allclose(call(backend, backend.value, name, keywords), PAIRS[name][1](**keywords))


@on(*MAIN)
@pytest.mark.parametrize("share", [0.5, 1.0])
def test_dropped_tokens_reach_nothing_whatever_they_hold(backend, share):
    clean = arguments(CE, "weight", "bias")
    dropped = np.random.default_rng(2).random(reference.TOKENS) < share
    clean["target"] = np.where(dropped, -100, clean["target"])
    dirty = clean | {
        "hidden": np.where(dropped[..., None], np.nan, clean["hidden"]),
        "weight": np.where(dropped, np.inf, clean["weight"]),
    }

    _, slopes = value_and_gradients(backend, CE, dirty, heads(clean), np.ones(()))

    value = call(backend, backend.value, CE, dirty)
    assert_allclose(value, 0 if share == 1 else reference.cross_entropy(**clean))
    for by, slope in zip(heads(clean), slopes, strict=True):
        expected = 0 if share == 1 else gradient(reference.cross_entropy, clean, by)
        assert_allclose(slope, expected, atol=1e-12, err_msg=by)


@on(TORCH_FUSED, CUDA_FUSED, *JAX)
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_bfloat16_error_does_not_grow_with_the_chunks(backend, reduction):
    keywords = arguments(CE, tokens=(512,), reduction=reduction)
    narrow = {key: keywords[key].astype(ml_dtypes.bfloat16) for key in ("hidden", "projection")}
    exact = keywords | {key: x.astype(np.float64) for key, x in narrow.items()}
    right = gradient(reference.cross_entropy, exact, "projection")
    upstream = np.ones(() if reduction == "sum" else (512,), np.float32)

    def error(budget):
        given = keywords | narrow | {"memory_budget": budget}
        hidden = given.pop("hidden")
        _, slope = backend.pull_back(
            xploss.linear_cross_entropy, hidden, ("projection",), upstream, **given
        )
        assert slope.dtype == ml_dtypes.bfloat16
        return np.linalg.norm(slope.astype(np.float64) - right) / np.linalg.norm(right)

    assert error(1) < 1.5 * error(1 << 30) < 0.01


@on(*LIBRARIES)
def test_no_tokens_cost_nothing(backend):
    keywords = arguments(CE, tokens=(2, 0))
    with backend.active(keywords["hidden"]):
        given = backend.arrays(keywords)
        assert backend.numpy(xploss.linear_cross_entropy(**given)) == 0
        assert tuple(xploss.linear_token_stats(**given).predicted.shape) == (2, 0)


def test_micro_batches_add_up_with_total_weight():
    keywords = arguments(CE, "class_weight")
    hidden, target = keywords.pop("hidden"), keywords.pop("target")
    loss, weights = xploss.linear_cross_entropy, keywords["class_weight"]
    count = sum(xploss.total_weight(loss, part, class_weight=weights) for part in target)
    parts = [
        loss(x, target=y, denominator=count, **keywords)
        for x, y in zip(hidden, target, strict=True)
    ]
    assert_allclose(sum(parts), reference.cross_entropy(hidden, target=target, **keywords))


BAD = {
    r"projection has shape \(4, 19\).*Pass projection\.T": {"projection": np.ones((4, 19))},
    r"target has shape \(21,\)\. Pass labels of shape \(3, 7\)": {"target": np.zeros(21, int)},
    r"target holds floats": {"target": np.zeros((3, 7))},
    r"target\[2, 6\] is 19, but must be a class number": {
        "target": np.pad([[19]], [(2, 0), (6, 0)])
    },
    r"bias has shape \(4,\), but there are 19 classes": {"bias": np.ones(4)},
    r"weight has shape \(3,\).*weight\[:, None\]": {"weight": np.ones(3)},
    r"softcap is 0, but must be": {"softcap": 0},
    r"memory_budget is 0\.5": {"memory_budget": 0.5},
    r"there is no keyword 'class_axis'": {"class_axis": 0},
}


@on(*LIBRARIES, TORCH_FUSED)
@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_by_name(backend, message):
    keywords = arguments(CE, **CHUNKED) | BAD[message]
    with (
        backend.active(keywords["hidden"]),
        pytest.raises((ValueError, TypeError), match=f"^linear_cross_entropy: .*{message}"),
    ):
        xploss.linear_cross_entropy(**backend.arrays(keywords))

"""Calls of every registered function, with the results of one process in float64."""

from typing import NamedTuple

import numpy as np
import pytest

import xploss
from xploss._core.registry import REGISTRY
from xploss._patterns.examples import example


class Call(NamedTuple):
    """``function(x, **arrays, **options)``. `axes` has the axes of `x` that each array has."""

    function: object
    x: np.ndarray
    arrays: dict
    options: dict
    axes: dict

    def run(self, x, arrays, function=None):
        return (function or self.function)(x, **arrays, **self.options)

    def expected(self, tool=xploss.value_and_grad):
        with xploss.engine("portable"):
            return self.run(self.x, self.arrays, tool(self.function))

    def given(self, **options):
        return self._replace(options=self.options | options)


def has_rows(name):
    return REGISTRY[name].definition.row_keyword is not None


def make(name, shape, full=True, soft=False):
    """With `full`: the last example, weights, and a mask that drops the second half of axis 0
    and some other entries. So the counts are uneven, and some devices keep nothing."""
    entry, rng = REGISTRY[name], np.random.default_rng(0)
    arrays = example(entry.function, shape=shape, soft=soft)
    x = arrays.pop(next(iter(arrays)))
    axes = {key: tuple(range(a.ndim)) for key, a in arrays.items()}
    if not full:
        return Call(entry.function, x, arrays, {}, axes)
    entries = shape[:-1] if has_rows(name) else shape
    index = np.indices(entries)
    mask = (index[0] < (shape[0] + 1) // 2) & (index.sum(0) % 4 != 1)
    weight = rng.integers(1, 9, (1, *entries[1:])) / 4
    extras = {"mask": mask, "weight": weight, "class_weight": rng.integers(1, 9, shape[-1]) / 4}
    extras["item_mask"] = rng.random(shape) < 0.8
    for key in extras.keys() & entry.definition.keywords.keys():
        arrays[key] = extras[key]
    arrays = dict(sorted(arrays.items()))
    axes |= {
        key: tuple(a if n > 1 else None for a, n in enumerate(extras[key].shape)) for key in extras
    }
    axes["class_weight"] = (len(shape) - 1,)
    x = np.where(mask[..., None] if has_rows(name) else mask, x, np.nan)
    return Call(entry.function, x, arrays, dict(entry.examples[-1]), axes)


def make_linear(function, tokens=(8, 4), classes=12, **options):
    """Ignores the second half of axis 0, and some other tokens."""
    rng, rank = np.random.default_rng(1), len(tokens)
    index = np.indices(tokens)
    keep = (index[0] < (tokens[0] + 1) // 2) & (index.sum(0) % 4 != 1)
    arrays = {"projection": rng.normal(size=(classes, 6)), "bias": rng.normal(size=classes)}
    axes = {"projection": (rank, None), "teacher_projection": (rank, None), "bias": (rank,)}
    axes |= dict.fromkeys(["target", "mask", "weight"], tuple(range(rank)))
    axes |= {"teacher_hidden": (*range(rank), None), "class_weight": (rank,)}
    if function is xploss.linear_kl_divergence:
        arrays["teacher_hidden"] = rng.normal(size=(*tokens, 5))
        arrays |= {"teacher_projection": rng.normal(size=(classes, 5)), "mask": keep}
    else:
        arrays["target"] = np.where(keep, rng.integers(classes, size=tokens), -100)
    if options.pop("weighted", False):
        arrays |= {"weight": rng.random(tokens) + 0.5, "class_weight": rng.random(classes) + 0.5}
    return Call(function, rng.normal(size=(*tokens, 6)), arrays, options, axes)


def registry(*sample, rows=False):
    """Runs a test on the `name`s in `sample`, and on the others under ``--exhaustive``.

    Those are the functions of one formula, or with `rows`, those that have a row.
    """
    names = [name for name in REGISTRY if hasattr(REGISTRY[name].definition, "formula")]
    return sampled("name", [name for name in names if has_rows(name) or not rows], *sample)


def sampled(names, cases, *sample):
    """`pytest.mark.parametrize`, with all cases but those in `sample` marked exhaustive."""
    assert set(sample) <= set(cases)
    rows = [(case if "," in names else (case,), case in sample) for case in cases]
    params = [pytest.param(*x, marks=() if kept else pytest.mark.exhaustive) for x, kept in rows]
    return pytest.mark.parametrize(names, params)


def assert_close(found, expected):
    """To float32 rounding."""
    scale = float(np.nanmax(np.abs(expected), initial=0))
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=3e-6 * scale, strict=False)
    assert np.shape(found) == np.shape(expected)


LINEAR = {
    "plain": (xploss.linear_cross_entropy, {}),
    "everything": (
        xploss.linear_cross_entropy,
        {"weighted": True, "label_smoothing": 0.25, "softcap": 4.0, "z_loss": 0.1},
    ),
    "each token": (xploss.linear_cross_entropy, {"weighted": True, "reduction": "none"}),
    "one axis": (xploss.linear_cross_entropy, {"axis": 0}),
    "stats": (xploss.linear_token_stats, {"temperature": 2.0}),
    "distillation": (xploss.linear_kl_divergence, {}),
}
"""Functions and options for `make_linear`."""


def scored(result):
    """One array that depends on every output."""
    return result[0] + 0.5 * result[1] + result[2] if isinstance(result, tuple) else result

"""The rule that an answer is judged by.

A *case* is one element (element-wise losses), one row (softmax losses) or one whole array.
Its value, gradient and second derivative each pass when

    |got - exact| <= 32 * eps(dtype) * scale      (4 * eps for the 16-bit dtypes)

on every component. `scale` is |exact|, except where the function itself is a difference of
independent terms: there it is their magnitude. Inputs count as exact, so an offset shared by
prediction and target earns no allowance. Where |exact| is below the dtype's normal range, any
result that small passes. At kinks every subgradient passes. Cases whose exact value overflows
the dtype are never generated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
QUANTITIES = ("value", "gradient", "second derivative")


class Truth(NamedTuple):
    """The valid interval, which is a point except at kinks, and the error's scale."""

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True)
class Batch:
    """The cases of one call."""

    dtype: str
    options: Mapping[str, float]
    prediction: np.ndarray
    target: np.ndarray
    regimes: Sequence[str]
    """A name for each case."""
    truths: Sequence[Truth]
    """For the value and each derivative that is judged, in the shape that the answer must have."""


class Limits(NamedTuple):
    eps: float
    tiny: float
    max: float


@cache
def limits(dtype):
    """The precision and range that a dtype is judged at. uint8 is judged as float32."""
    info = ml_dtypes.finfo("float32" if dtype == "uint8" else dtype)
    return Limits(float(info.eps), float(info.tiny), float(info.max))


def rounded(values, dtype):
    with np.errstate(over="ignore"):
        array = np.asarray(values, np.float64).astype(dtype)
    array.flags.writeable = False
    return array


def point(exact, scale=0.0):
    exact = np.asarray(exact, np.float64)
    return Truth(exact, exact, np.maximum(np.abs(exact), np.asarray(scale, np.float64)))


def passes(answer, truth, dtype):
    """Which components of `answer` are accurate enough."""
    eps, tiny, _ = limits(dtype)
    assert answer.shape == truth.low.shape
    with np.errstate(all="ignore"):
        error = np.abs(answer - np.clip(answer, truth.low, truth.high))
        close = error <= eps * (4 if dtype.endswith("16") else 32) * truth.scale
    return close | ((np.abs(answer) <= tiny) & (truth.low > -tiny) & (truth.high < tiny))


def complaints(batch, answers):
    """A line for the first wrong component of each quantity of each case."""
    count = len(batch.regimes)
    for quantity, answer, truth in zip(QUANTITIES, answers, batch.truths, strict=False):
        answer = answer.astype(np.float64)
        good = passes(answer, truth, batch.dtype).reshape(count, -1)
        for case in np.flatnonzero(~good.all(1)):
            at = np.argmin(good[case])
            got, right = (a.reshape(count, -1)[case, at] for a in (answer, truth.low))
            x, y = (
                a.reshape(count, -1)[case, :4].tolist() for a in (batch.prediction, batch.target)
            )
            yield (
                f"{quantity} [{batch.regimes[case]}] at prediction={x} target={y} "
                f"{dict(batch.options)}: component {at} is {got}, but should be {right}"
            )

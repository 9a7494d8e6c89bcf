"""The best constant: the raw score from which boosting starts."""

from collections.abc import Callable

import numpy as np

from xploss._core.engine import engine
from xploss._core.types import Array
from xploss._patterns.links import IDENTITY
from xploss.boosting._loss import RawLoss

_QUANTILES = np.linspace(0, 1, 33)
_LADDER = np.array([0.0, *(sign * 2.0**power for power in range(-1, 5) for sign in (-1, 1))])
_BASINS = 3


def _minimum(function: Callable[[float], tuple[float, float]], grid: Array) -> float:
    """Where `function`, which gives a value and a slope, is lowest within the sorted `grid`.

    The grid finds the basins of a loss that is not convex. Halving on the slope's sign then
    finds each one's floor, be it smooth or a kink.
    """
    values, slopes = np.array([function(x) for x in grid]).T
    values = np.where(np.isnan(values), np.inf, values)
    order = np.lexsort((abs(np.arange(len(grid)) - len(grid) // 2), values))
    best, lowest = grid[order[0]], values[order[0]]
    beside = np.pad(values, 1, constant_values=np.inf)
    for i in [i for i in order if values[i] <= min(beside[i], beside[i + 2])][:_BASINS]:
        low, high = (i, i + 1) if slopes[i] < 0 else (i - 1, i)
        if low < 0 or high == len(grid):
            continue
        low, high = grid[low], grid[high]
        for _ in range(64):
            middle = (low + high) / 2
            value, slope = function(middle)
            if slope == 0 or middle in (low, high):
                break
            low, high = (middle, high) if slope < 0 else (low, middle)
        if value < lowest - 1e-14 * abs(lowest):  # within rounding, a kink on the grid is exact
            best, lowest = middle, value
    return float(best)


def for_column(loss: RawLoss, target: Array, weight: Array, column: int | None) -> float:
    """The best score for one output. All go to the loss, as its options may vary by output."""
    own = target if column is None else target[:, column]

    def total(score: float) -> tuple[float, float]:
        terms = loss.slopes(np.full(target.shape, score), target)
        value, slope = (np.sum(weight * (x if column is None else x[:, column])) for x in terms)
        return value, slope

    marks = loss.link.scores(np.quantile(own, _QUANTILES, weights=weight, method="inverted_cdf"))
    if loss.link == IDENTITY:
        span = marks[-1] - marks[0] or 1.0
        grid = np.unique([*marks, *(marks[[0, -1]] + span * _LADDER[:, None] ** 5).flat])
    else:  # a label of 1 marks a logit that float32 cannot turn into a probability below 1
        grid = np.unique([*_LADDER, *(marks[~np.isnan(marks)] if loss.link.name == "log" else ())])
    with np.errstate(all="ignore"):
        best = _minimum(total, grid)
    if loss.link == IDENTITY and best in (grid[0], grid[-1]):
        raise ValueError(
            f"{loss.definition.name}: no constant is best for these labels, because the loss "
            "falls without end. Pass a loss that has a minimum."
        )
    return best


def for_classes(loss: RawLoss, shares: Array) -> Array:
    """The best row of scores. A row for each label, weighted by `shares`, stands for the data."""
    labels = np.arange(len(shares))

    def total(row: Array) -> tuple[float, Array]:
        values, slopes = loss.slopes(np.tile(row, (len(row), 1)), labels)
        return shares @ values, shares @ slopes

    def along(distance: float) -> tuple[float, float]:
        value, slopes = total(distance * commonest)
        return value, slopes @ commonest

    with engine("portable"):
        # Likelihoods are best near the first guess. Margins are best at the second.
        commonest = 1.0 * (labels == shares.argmax())
        guesses = np.log(np.maximum(shares, 1e-15)), commonest * _minimum(along, np.sort(_LADDER))
        row = min(guesses, key=lambda guess: total(guess)[0])
        (value, slopes), step = total(row), 1.0
        for _ in range(200):
            trial = row - step * slopes / np.maximum(shares, 1e-15).clip(abs(slopes))
            if abs(trial - row).max() < 1e-7:
                break
            if (found := total(trial))[0] < value:
                row, (value, slopes), step = trial, found, step * 1.25
            else:
                step /= 2
    return row

"""What the scores against a constant prediction share, and how columns combine."""

from typing import Literal, TypeAlias

from xploss._core.call import Space
from xploss._core.maths import mean
from xploss._core.statistics import Setting
from xploss._core.types import Array, Value

Multioutput: TypeAlias = Literal["uniform_average", "raw_values"] | Array
UNIFORM = {"multioutput": "uniform_average"}


def column_weights(multioutput: Value | None) -> Setting:
    return Setting() if multioutput is None else Setting(multioutput)


def explained(space: Space, loss: Value, null: Value, too_few: Value) -> Value:
    """``1 - loss / null``. Where a constant is perfect, 1 if `loss` is 0 too, and 0 if not."""
    xp, constant = space.xp, null == 0
    hit, missed = (1.0, 0.0) if space.choices.get("force_finite", True) else (xp.nan, -xp.inf)
    verdict = xp.where(loss == 0, hit, xp.where(loss > 0, missed, xp.nan))
    score = xp.where(constant, verdict, 1.0 - loss / xp.where(constant, 1.0, null))
    return xp.where(too_few, xp.nan, score)


def combined(space: Space, scores: Value, weights: Value) -> Value:
    """The columns' scores, as `multioutput` asks."""
    columns = space.kept
    if space.mode == "raw_values":
        return scores
    if space.mode == "uniform_average":
        return mean(columns, scores, columns.size)
    return columns.sum(weights * scores) / columns.sum(weights)

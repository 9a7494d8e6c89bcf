"""D² of the Tweedie deviances."""

from typing import NamedTuple, Unpack

from xploss._core.call import Space
from xploss._core.domains import NONNEGATIVE
from xploss._core.maths import clip, log_ratio
from xploss._core.registry import register
from xploss._core.statistics import Setting, Sum, nonzero
from xploss._core.types import Array, ArrayT, Namespace, Selection, Value
from xploss._patterns import Columns, Weighted
from xploss.losses._deviance import DOMAINS, deviance
from xploss.scores._fractions import UNIFORM, Multioutput, column_weights, combined, explained


def _from_centre(xp: Namespace, centre: Value, x: Value, power: Value) -> Value:
    """The deviance. Unless `power` is 0, a centre of 0 means that every target is 0."""
    if isinstance(power, int | float) and power == 0:
        return deviance(xp, centre, x, power)
    void = (centre == 0) if isinstance(power, int | float) else (centre == 0) & (power != 0)
    return deviance(xp, xp.where(void, 1.0, centre), xp.where(void, 1.0 + 0.0 * x, x), power)


class _Information(NamedTuple):
    """The weighted sums of 1, of ``target - centre``, and of the deviance from `centre`.

    A deviance is a Bregman divergence, so these give the sum from any other centre exactly, as
    moments do for squares. `centre` stays near the mean, and above 0 where `power` needs that.
    """

    weight: Sum = Sum()
    first: Sum = Sum()
    deviance: Sum = Sum()
    centre: Value = 0.0
    power: Setting = Setting()

    def mean(self, xp: Namespace) -> Value:
        return self.centre + self.first.value / nonzero(xp, self.weight.value)

    def merged(self, xp: Namespace, other: "_Information") -> "_Information":
        parts, weight = (self, other), self.weight.merged(xp, other.weight)
        power, total = self.power.merged(xp, other.power), nonzero(xp, weight.value)
        start = xp.where(self.weight.value < other.weight.value, other.centre, self.centre)
        middle = start + sum(x.weight.value / total * (x.centre - start) for x in parts)
        mean = (
            middle
            + sum(x.first.value + x.weight.value * (x.centre - middle) for x in parts) / total
        )
        centre = xp.where((mean > 0.5 * middle) | (power.setting == 0), mean, middle)
        (a1, a2), (b1, b2) = (x._about(xp, centre) for x in parts)
        return _Information(weight, a1.merged(xp, b1), a2.merged(xp, b2), centre, power)

    def _about(self, xp: Namespace, centre: Value) -> tuple[Sum, Sum]:
        weight, first, power = self.weight.value, self.first.value, self.power.setting
        step, rate = self.centre - centre, 1.0 - power
        # The change in the natural parameter, which is `mean**rate / rate`.
        r = log_ratio(xp, self.centre, centre, step)
        turn = xp.where(rate == 0, r, xp.expm1(rate * r) / rate) * centre**rate
        turn = xp.where(first == 0, 0.0, xp.where(power == 0, step, turn))
        gain = weight * _from_centre(xp, centre, self.centre, power) + 2.0 * first * turn
        gain = xp.where(weight == 0, 0.0, gain)
        return self.first.merged(xp, Sum(weight * step)), self.deviance.merged(xp, Sum(gain))


class _Deviances(NamedTuple):
    loss: Sum = Sum()
    target: _Information = _Information()
    samples: Sum = Sum()
    multioutput: Setting = Setting()

    def finish(self, space: Space) -> Value:
        xp, target = space.xp, self.target
        mean, power = target.mean(xp), target.power.setting
        excess = target.weight.value * _from_centre(xp, target.centre, mean, power)
        undefined = self.samples.value < 2
        if not isinstance(power, int | float):
            undefined = undefined | ((power < 0) & (mean <= 0))
        scores = explained(space, self.loss.value, target.deviance.value - excess, undefined)
        return combined(space, scores, self.multioutput.setting)


def _deviances(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: Value,
    power: Value,
    multioutput: Value | None,
) -> _Deviances:
    xp = space.xp
    size = (
        target if isinstance(power, int | float) else xp.where(power == 0, target, xp.abs(target))
    )
    centre = xp.detach(clip(xp, samples.mean(size), -samples.max(-size), samples.max(size)))
    first, null = samples.sum(target - centre), samples.sum(_from_centre(xp, centre, target, power))
    information = _Information(Sum(samples.total), first, null, centre, Setting(power))
    loss = samples.sum(deviance(xp, prediction, target, power))
    return _Deviances(loss, information, samples.count(), column_weights(multioutput))


_D2_TWEEDIE = Columns(
    "d2_tweedie",
    _deviances,
    _Deviances,
    {"power": 1.5, **UNIFORM},
    multioutput=NONNEGATIVE,
    **DOMAINS,
)


@register(_D2_TWEEDIE, examples=[{"power": 1}, {"power": 1.25, "multioutput": "raw_values"}])
def d2_tweedie(
    prediction: ArrayT,
    *,
    target: Array,
    power: Array | float = 1.5,
    multioutput: Multioutput = "uniform_average",
    **options: Unpack[Selection],
) -> ArrayT:
    """D² of `tweedie_deviance`: the share of it saved, against predicting the target's mean.

    Samples lie along the first axis. Constant columns and single samples score as in `r2`.

    Parameters
    ----------
    power
        As for `tweedie_deviance`, whose default it shares. 0, scikit-learn's default, gives `r2`.
    multioutput
        How to combine the columns: alike, not at all, or by an array with one weight for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(d2_tweedie(np.array([4, 5, 6]), target=[3, 5, 7], power=1).round(6))
    0.737481
    """
    return _D2_TWEEDIE(prediction, target, options, power=power, multioutput=multioutput)

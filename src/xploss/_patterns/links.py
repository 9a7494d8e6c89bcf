"""The scale on which a loss reads a model's output, and how raw scores become predictions."""

import copy
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from xploss._backends.seeds import seeded
from xploss._core.call import Axes, Values
from xploss._core.domains import ANYTHING, Domain
from xploss._core.engine import engine
from xploss._core.types import Array, Namespace, Value
from xploss._patterns.loss import Loss


class Link(NamedTuple):
    """A prediction is ``offset + width * f(score)``, where `f` undoes the function `name`."""

    name: Literal["identity", "log", "logit", "softmax"]
    offset: float = 0.0
    width: float = 1.0

    @property
    def is_plain(self) -> bool:
        """Whether a saved model can apply it."""
        return self.offset == 0 and self.width == 1

    def bounded(self, scores: Array) -> Array:
        """`scores`, short of those whose prediction would round to the end of its range."""
        bound = 80.0 if self == LOG else 30.0
        return scores if self == IDENTITY else np.clip(scores, -bound, bound)

    def formula(self, xp: Namespace, score: Value) -> Value:
        if self == IDENTITY:
            return score
        share = 1.0 / (1.0 + xp.exp(-score)) if self.name == "logit" else xp.exp(score)
        return share if self.is_plain else self.offset + self.width * share

    def predictions(self, scores: Array) -> Array:
        if self != SOFTMAX:
            return self.formula(np, self.bounded(scores))
        masses = np.exp(scores - scores.max(-1, keepdims=True))
        return masses / masses.sum(-1, keepdims=True)

    def scores(self, predictions: Array) -> Array:
        """The reverse of `predictions`: NaN outside the range."""
        if self == IDENTITY:
            return predictions
        share = (predictions - self.offset) / self.width
        with np.errstate(all="ignore"):
            return self.bounded(np.log(share / (1 - share) if self.name == "logit" else share))


IDENTITY, LOG, LOGIT, SOFTMAX = Link("identity"), Link("log"), Link("logit"), Link("softmax")


def _onto(domain: Domain) -> Link:
    """The link whose predictions fill `domain`."""
    low, high = domain.low, domain.high
    if math.isfinite(low):
        return Link("logit", low, high - low) if math.isfinite(high) else Link("log", low)
    return Link("log", high, -1.0) if math.isfinite(high) else IDENTITY


def _implied(slope: Callable[[float, float], float]) -> Link:
    """What a loss reads its argument as, from ``slope(score, target)``, which may be NaN."""
    if all(abs(slope(math.log(y), y)) < 1e-9 * abs(slope(y, y)) for y in (0.5, 4.0)):
        return LOG
    # A classifier's loss pulls yes up and no down, and does not mind overshooting the label.
    if slope(-0.25, 1) < 0 and slope(2.5, 1) <= 0:
        return LOGIT if any(slope(0.25, y) > 0 <= slope(-2.5, y) for y in (0, -1)) else IDENTITY
    return IDENTITY


def link_of(loss: Any, options: Values) -> tuple[Link, bool]:
    """The link of a function of elements, and whether it takes predictions and not raw scores.

    A domain for the prediction decides. Without one, the slopes at a few points do.
    """
    definition = loss.definition
    numbers = {name: np.ravel(x)[0] if np.ndim(x) else x for name, x in options.items()}
    if isinstance(definition, Loss):
        loss(np.empty(0), np.empty(0), **numbers)  # checks the options
    domain, targets = (definition.domains.get(x, ANYTHING) for x in ("prediction", "target"))
    if domain.unless and domain.unless(definition.options | numbers):
        domain = ANYTHING
    if (link := _onto(domain)) != IDENTITY or not isinstance(definition, Loss):
        return link, link != IDENTITY

    def slope(score: float, target: float) -> float:
        if targets.excludes(target):
            return math.nan
        return float(seeded(lambda x: loss(x, [target], **numbers), [np.array([score])])[1][0][0])

    with engine("portable"):
        return _implied(slope), False


def _element(link: Link, formula: Any, xp: Namespace, score: Value, *rest: Any, **own: Any) -> Any:
    return formula(xp, link.formula(xp, score), *rest, **own)


def _row(formula: Any, xp: Namespace, row: Axes, scores: Value, *rest: Any, **own: Any) -> Any:
    masses = xp.exp(scores)
    return formula(xp, row, masses / row.sum(masses), *rest, **own)


@cache
def behind(link: Link, definition: Loss) -> Loss:
    """`definition` as a loss on bounded raw scores, so that kernels differentiate the link too."""
    linked = copy.copy(definition)
    wrapper = _row if link == SOFTMAX else partial(_element, link)
    linked.formula, linked.registered = partial(wrapper, definition.formula), ""
    linked.domains = {name: x for name, x in definition.domains.items() if name != "prediction"}
    return linked

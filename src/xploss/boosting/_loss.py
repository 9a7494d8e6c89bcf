"""A loss as a function of a booster's raw scores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xploss._core.engine import engine
from xploss._core.types import Array
from xploss._patterns import Classes, Elementwise, Loss
from xploss._patterns.links import LOG, LOGIT, SOFTMAX, Link, behind, link_of
from xploss._tools import hessian_diagonal, value_and_grad

_TAKEN = (*Loss.shared, "class_axis", "ignore_index")


def is_loss(candidate: Any) -> bool:
    """Whether `candidate` is one of xploss's functions, or a partial of one."""
    return hasattr(candidate.func if isinstance(candidate, partial) else candidate, "definition")


class RawLoss:
    """A loss with its options and its link. It pickles as the loss and the options."""

    def __init__(self, loss: Callable[..., Array], /, **options: Any) -> None:
        if isinstance(loss, partial):
            options, loss = {**loss.keywords, **options}, loss.func
        caller, definition = type(self).__name__, getattr(loss, "definition", None)
        if (
            not isinstance(definition, Elementwise | Classes)
            or "reduction" not in definition.keywords
        ):
            raise TypeError(
                f"{caller}: loss is {getattr(loss, '__name__', repr(loss))}. Pass an element-wise "
                "or softmax loss, such as xploss.huber, or one made by xploss.elementwise_loss."
            )
        if taken := [name for name in _TAKEN if name in options]:
            raise TypeError(
                f"{caller}: {taken[0]} is not for a booster's loss, which has a term for each "
                "sample. Leave it out. Sample weights go to the booster."
            )
        self.loss, self.options, self.definition = loss, options, definition
        self.over_classes = isinstance(definition, Classes)
        # XGBoost maximises a metric whose name starts as one of its own does, as with "pre".
        self.__name__ = f"xploss_{definition.name}"
        self._keywords = {**definition.options, **options}
        if self.over_classes:
            self._keywords["ignore_index"] = None
        self.link, self._confined = self._softmax() if self.over_classes else link_of(loss, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), self.loss, **self.options), ()

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"{type(self).__name__}({self.definition.name}{options})"

    def _softmax(self) -> tuple[Link, bool]:
        """`link_of`, for a loss over classes."""
        classes = np.size(self.options.get("class_weight", (1, 1)))
        even = np.full((classes, classes), 1 / classes)
        with engine("portable"):
            _, slopes = value_and_grad(self.loss)(even, np.arange(classes), **self.options)
        confined = "prediction" in self.definition.domains
        if not confined and slopes.sum() < -1e-9:
            raise TypeError(
                f"{type(self).__name__}: {self.definition.name} falls without end as all scores "
                "rise. Pass a loss on logits or on probabilities, such as softmax_cross_entropy."
            )
        return SOFTMAX, confined

    def link_for(self, scores: Array) -> Link:
        """Over two classes, one score may stand for the second class's lead."""
        return LOGIT if self.over_classes and np.ndim(scores) < 2 else self.link

    def inverse_link(self, scores: Array) -> Array:
        """Raw scores as predictions: means, or the probabilities of the classes."""
        return self.link_for(scores).predictions(np.asarray(scores, np.float64))

    def targets(self, labels: Array) -> Array:
        """Both boosters hold labels as float32, class numbers included."""
        target = np.asarray(labels, np.float32).astype(np.float64)
        if not self.over_classes:
            return target
        if (wrong := target != np.floor(target)).any():
            raise ValueError(
                f"{self.definition.name}: the labels hold {target[wrong][0]:g}. "
                "Pass class numbers, counting from 0."
            )
        return target.astype(np.int64)

    def _run(self, tool: Any, scores: Array, target: Array, **shared: Any) -> Any:
        definition = behind(self.link, self.definition) if self._confined else self.definition
        if self._confined or self.link == LOG:
            scores = self.link.bounded(scores)
        return tool(lambda x: definition(x, target, self._keywords | shared))(scores)

    def slopes(self, scores: Array, target: Array) -> tuple[Array, Array]:
        """Each sample's loss, and its gradient by the raw scores."""
        return self._run(value_and_grad, scores, target, reduction="none")  # type: ignore[no-any-return]

    def curvatures(self, scores: Array, target: Array) -> Array:
        return self._run(hessian_diagonal, scores, target, reduction="none")

    def mean(self, given: Array, link: Link, target: Array, weight: Array | None) -> float:
        """The mean loss of what `link` turns into predictions."""
        own = self.link_for(given)
        if self._confined:
            x = link.predictions(given)
        else:
            x = given if link == own else own.scores(link.predictions(given))
        if own != self.link:
            x = np.column_stack([1 - x if self._confined else np.zeros_like(x), x])
        if weight is not None and target.ndim == 2:
            weight = weight[:, None]
        return float(self.definition(x, target, self._keywords | {"weight": weight}))

"""Public losses that take any numbers, as Keras's do, and clip or smooth them in the same sweep.

The drop-in layers call them, and they are not exported.
"""

from collections.abc import Callable
from typing import Any

from xploss._core.call import Axes
from xploss._core.domains import UNIT, Domain
from xploss._core.maths import clip
from xploss._core.registry import variant
from xploss._core.types import Array, Namespace, Value
from xploss._patterns import ClassRows, ClassTarget, Elementwise
from xploss._patterns.pattern import DATA
from xploss.losses import _binary
from xploss.losses._class_margins import categorical_hinge_formula
from xploss.losses._divergences import kl_formula
from xploss.losses._margins import hinge_formula
from xploss.losses._regression import msle_formula

_FINITE = Domain("finite", open_high=True)


def _lifted(xp: Namespace, prediction: Value, target: Value, epsilon: Value) -> Value:
    return msle_formula(xp, *(xp.where(x < epsilon, epsilon, x) for x in (prediction, target)))


def _clipped(xp: Namespace, row: Axes, p: Value, target: Value, epsilon: Value) -> Value:
    p, target = (clip(xp, x, epsilon, 1.0) for x in (p, target))
    return kl_formula(xp, row, p, ClassTarget(xp, row, {"target": target}), None)


def _smoothed(core: Elementwise) -> Callable[..., Array]:
    """A yes-or-no loss with `label_smoothing`. `epsilon` also clips what lies beyond 0 and 1."""

    def formula(xp: Namespace, x: Value, target: Value, label_smoothing: Any, **own: Any) -> Value:
        if not isinstance(label_smoothing, int):
            target = target * (1.0 - label_smoothing) + 0.5 * label_smoothing
        return core.formula(xp, x, target, **own)

    options = {**core.options, "label_smoothing": 0.0}
    definition = Elementwise(f"lenient_{core.name}", formula, options)
    domains = {name: domain for name, domain in core.domains.items() if name not in DATA}
    definition.domains = {**domains, "label_smoothing": UNIT._replace(special=(0,))}
    return variant(definition)


msle = variant(
    Elementwise("lenient_msle", _lifted, {"epsilon": 0.0}, prediction=_FINITE, target=_FINITE)
)
kl_divergence = variant(ClassRows("lenient_kl_divergence", _clipped, {"epsilon": 0.0}))
hinge = variant(Elementwise("lenient_hinge", hinge_formula, {"margin": 1.0, "squared": False}))
categorical_hinge = variant(ClassRows("lenient_categorical_hinge", categorical_hinge_formula))
sigmoid_cross_entropy = _smoothed(_binary.SIGMOID_CROSS_ENTROPY)
binary_cross_entropy = _smoothed(_binary.BINARY_CROSS_ENTROPY)
sigmoid_focal = _smoothed(_binary.SIGMOID_FOCAL)
binary_focal = _smoothed(_binary.BINARY_FOCAL)

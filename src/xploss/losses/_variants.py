"""Close relatives of public losses, with a floor or a kink that only a peer asks for.

The drop-in layers call them, and they are not exported.
"""

from xploss._core.call import Axes
from xploss._core.domains import BINARY_TARGET, NONNEGATIVE, UNIT
from xploss._core.maths import peak, ramp
from xploss._core.registry import variant
from xploss._core.types import Namespace, Value
from xploss._patterns import ClassTarget, Elementwise, Labels, Rows
from xploss.losses._binary import sigmoid_cross_entropy_formula
from xploss.losses._forecasts import gaussian_nll_formula
from xploss.losses._vectors import cosine_formula


def _floored_cross_entropy(xp: Namespace, probability: Value, target: Value) -> Value:
    """Logarithms stop at -100. The slope is ``(p - target) / max(p * (1 - p), 1e-12)``."""
    flip = probability > 0.5
    small = xp.where(flip, 1.0 - probability, probability)
    on_small, on_large = xp.where(flip, 1.0 - target, target), xp.where(flip, target, 1.0 - target)
    steep, held = small < 1e-12, xp.detach(small)
    rise = xp.where(steep, 1e12 * (held - xp.detach(on_small)), 0.0) * (small - held)
    small = xp.where(steep, held, small)
    log = xp.log(small)
    return rise + (on_large * -xp.log1p(-small) - on_small * xp.where(log < -100.0, -100.0, log))


floored_cross_entropy = variant(
    Elementwise(
        "floored_cross_entropy",
        _floored_cross_entropy,
        prediction=UNIT.advising("For logits, use binary_cross_entropy_with_logits."),
        target=BINARY_TARGET,
    )
)


def _floored_gaussian_nll(
    xp: Namespace, mean: Value, target: Value, variance: Value, epsilon: Value, full: bool
) -> Value:
    """A variance below `epsilon` is lifted to it, and has the slope that `epsilon` would."""
    lifted = epsilon + (variance - xp.detach(variance))
    return gaussian_nll_formula(
        xp, mean, target, xp.where(variance < epsilon, lifted, variance), full
    )


floored_gaussian_nll = variant(
    Elementwise(
        "floored_gaussian_nll",
        _floored_gaussian_nll,
        {"variance": 1.0, "epsilon": 0.0, "full": False},
        variance=NONNEGATIVE.advising("Keep it positive, for example with softplus or exp."),
    )
)


def _floored_cosine(
    xp: Namespace, row: Axes, a: Value, b: Value, epsilon: Value, distance: bool
) -> Value:
    """The cosine or one minus it, with each squared length lifted to at least `epsilon`."""
    cosine = cosine_formula(xp, row, a, b)
    if not isinstance(epsilon, int):
        squares = row.sum(a * a), row.sum(b * b)
        short = (squares[0] < epsilon) | (squares[1] < epsilon)
        lifted = (xp.where(short, xp.where(x < epsilon, epsilon, x), 1.0) for x in squares)
        first, second = (xp.sqrt(x) for x in lifted)
        cosine = xp.where(short, row.sum(a * b) / (first * second), cosine)
    return 1.0 - cosine if distance else cosine


floored_cosine = variant(
    Rows(
        "floored_cosine",
        _floored_cosine,
        {"epsilon": 0.0, "distance": False},
        epsilon=NONNEGATIVE._replace(special=(0,)),
    )
)


def _soft_margin(xp: Namespace, score: Value, sign: Value) -> Value:
    return sigmoid_cross_entropy_formula(xp, score * sign, 1.0, None)


soft_margin = variant(Elementwise("soft_margin", _soft_margin))


def _sloped_ranking(
    xp: Namespace, a: Value, b: Value, order: Value, margin: Value, kink: Value
) -> Value:
    """`margin_ranking` for any `order`, with the share `kink` of its slope at the kink."""
    shortfall = margin - order * (a - b)
    return xp.where(shortfall == 0, kink, 1.0) * ramp(xp, shortfall)


sloped_ranking = variant(
    Elementwise("sloped_ranking", _sloped_ranking, {"order": 1, "margin": 0.0, "kink": 1.0})
)


def _sloped_perceptron(xp: Namespace, row: Axes, scores: Value, target: ClassTarget) -> Value:
    """The multiclass perceptron loss, in which the label shares the slope when it ties."""
    return peak(xp, row, scores - target.at_lead(scores))


sloped_perceptron = variant(Labels("sloped_perceptron", _sloped_perceptron))

"""Language-model losses that take the hidden states, and never hold all the logits.

`projection` has shape (classes, features), as a ``torch.nn.Linear``'s weight does.
"""

from typing import NamedTuple, Unpack

from xploss._core.call import Axes
from xploss._core.domains import SCALE, SOFTCAP
from xploss._core.maths import times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Classes, ClassTarget, Rows, Softmax
from xploss._patterns.linear import Linear
from xploss._patterns.softmax import tempered
from xploss.losses._multiclass import SOFTMAX_CROSS_ENTROPY

_CROSS_ENTROPY = Linear(
    SOFTMAX_CROSS_ENTROPY.fixed("linear_cross_entropy", "mean", *SOFTMAX_CROSS_ENTROPY.keywords)
)


@register(_CROSS_ENTROPY)
def linear_cross_entropy(
    hidden: ArrayT,
    projection: Array,
    target: Array,
    *,
    bias: Array | None = None,
    softcap: Array | float | None = None,
    z_loss: Array | float | None = None,
    label_smoothing: Array | float = 0.0,
    class_weight: Array | None = None,
    ignore_index: int | None = -100,
    memory_budget: int | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """`softmax_cross_entropy` of ``hidden @ projection.T + bias``, a chunk of tokens at a time.

    Ignored and masked tokens are skipped before any multiplying.

    Parameters
    ----------
    hidden
        Shape (..., features).
    projection
        Shape (classes, features).
    target
        Integer labels of shape (...).
    memory_budget
        Bytes for one chunk's logits. The default is 64 MiB on a CPU and 768 MiB on a GPU.

    Examples
    --------
    >>> import numpy as np
    >>> print(linear_cross_entropy(np.ones((3, 4)), np.ones((2, 4)), [0, 1, -100]).round(6))
    0.693147
    """
    arguments = {
        "hidden": hidden,
        "projection": projection,
        "target": target,
        "bias": bias,
        "softcap": softcap,
        "z_loss": z_loss,
        "label_smoothing": label_smoothing,
        "class_weight": class_weight,
        "ignore_index": ignore_index,
    }
    result: ArrayT = _CROSS_ENTROPY({**arguments, **options}, memory_budget)
    return result


class TokenStats(NamedTuple):
    """What `linear_token_stats` returns. Each field has the shape of `target`."""

    log_probability: Array
    """Of the token's label. 0 for a dropped token."""
    entropy: Array
    """Of the predicted distribution, in nats. 0 for a dropped token."""
    predicted: Array
    """The likeliest class, or the first of several. -1 for a dropped token."""


def _token_stats(
    xp: Namespace,
    row: Axes,
    logits: Value,
    target: ClassTarget,
    softcap: Value | None,
    temperature: Value | None,
    log_probability: Value | None,
    entropy: Value | None,
) -> Value:
    softmax = Softmax(xp, row, logits, target, softcap, temperature)
    total = 0.0 if log_probability is None else times(xp, -log_probability, softmax.lead_loss)
    return total if entropy is None else total + entropy * softmax.entropy()


_TOKEN_STATS = Linear(
    Classes(
        "linear_token_stats",
        _token_stats,
        dict.fromkeys(("softcap", "temperature", "log_probability", "entropy")),
        softcap=SOFTCAP,
        temperature=SCALE,
    ),
    factors=("log_probability", "entropy"),
    predicts=True,
)


@register(_TOKEN_STATS)
def linear_token_stats(
    hidden: Array,
    projection: Array,
    target: Array,
    *,
    bias: Array | None = None,
    softcap: Array | float | None = None,
    temperature: Array | float | None = None,
    mask: Array | None = None,
    ignore_index: int | None = -100,
    memory_budget: int | None = None,
) -> TokenStats:
    """Each token's log-probability, entropy and predicted class, without all the logits.

    The first two are differentiable. Arguments are as for `linear_cross_entropy`.

    Parameters
    ----------
    temperature
        Divides the logits, after `softcap`.

    Examples
    --------
    >>> import numpy as np
    >>> stats = linear_token_stats(np.log([[3.0, 1.0], [1.0, 1.0]]), np.eye(2), [1, -100])
    >>> np.exp(stats.log_probability), stats.predicted
    (array([0.25, 1.  ]), array([ 0, -1]))
    """
    arguments = {
        "hidden": hidden,
        "projection": projection,
        "target": target,
        "bias": bias,
        "softcap": softcap,
        "temperature": temperature,
        "mask": mask,
        "ignore_index": ignore_index,
    }
    return TokenStats(*_TOKEN_STATS(arguments, memory_budget))


def _kl_divergence(
    xp: Namespace, row: Axes, student: Value, teacher: Value, temperature: Value
) -> Value:
    def summary(logits: Value) -> tuple[Value, Value, Value]:
        logits, top = tempered(xp, row, logits, None, temperature)
        masses = xp.exp(logits - top)
        return logits - top, masses, row.sum(masses)

    (ours, _, our_mass), (theirs, masses, their_mass) = summary(student), summary(teacher)
    # A class that the teacher forbids adds nothing, even if the student forbids it too.
    gap = xp.where(masses == 0, 0.0, theirs - ours)
    return row.sum(masses * gap) / their_mass + xp.log(our_mass / their_mass)


_KL_DIVERGENCE = Linear(
    Rows("linear_kl_divergence", _kl_divergence, {"temperature": 1.0}, temperature=SCALE)
)


@register(_KL_DIVERGENCE)
def linear_kl_divergence(
    hidden: ArrayT,
    projection: Array,
    teacher_hidden: Array,
    teacher_projection: Array,
    *,
    bias: Array | None = None,
    teacher_bias: Array | None = None,
    temperature: Array | float = 1.0,
    memory_budget: int | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """KL divergence of a student from a teacher, holding neither model's logits.

    With ``p = softmax(logits / temperature)`` for the student and `q` likewise for the teacher::

        sum(q * (log(q) - log(p)))

    The two may differ in their number of features. Multiply the result by ``temperature**2``
    to keep the gradient's size as the temperature changes. The teacher gets a gradient only if
    it asks for one. Other arguments are as for `linear_cross_entropy`.

    Examples
    --------
    >>> import numpy as np
    >>> student, teacher = (np.zeros((1, 3)), np.ones((2, 3))), (np.array([[80.0, 0]]), np.eye(2))
    >>> print(linear_kl_divergence(*student, *teacher).round(6))
    0.693147
    """
    arguments = {
        "hidden": hidden,
        "projection": projection,
        "teacher_hidden": teacher_hidden,
        "teacher_projection": teacher_projection,
        "bias": bias,
        "teacher_bias": teacher_bias,
        "temperature": temperature,
    }
    result: ArrayT = _KL_DIVERGENCE({**arguments, **options}, memory_budget)
    return result

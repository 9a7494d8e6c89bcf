"""Losses that compare every embedding with every other, and never hold all the similarities.

An entry is one embedding, the *anchor*. Those with its label are its positives, and the rest its
negatives. A masked embedding is none of the three.
"""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import NONNEGATIVE, SCALE
from xploss._core.maths import ramp
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns.pairs import Pairs
from xploss._patterns.partners import Similarities


def _log_sum(xp: Namespace, row: Axes, x: Value, among: Value) -> Value:
    """``log(sum(exp(x)))`` over some of a row. Over none it is -inf, with slope 0."""
    x = xp.where(among, x, -xp.inf)
    top = row.max(x)
    mass = row.sum(xp.exp(x - xp.where(top == -xp.inf, 0.0, top)))
    return top + xp.log(xp.where(mass == 0, 1.0, mass))


def _softplus(xp: Namespace, x: Value) -> Value:
    below = x < 0
    return xp.where(below, 0.0, x) + xp.log1p(xp.exp(xp.where(below, x, -x)))


def _ntxent(xp: Namespace, row: Axes, logits: Value, positive: Value, negative: Value) -> Value:
    rivals = _log_sum(xp, row, logits, negative)
    return row.sum(_softplus(xp, xp.where(positive, rivals - logits, -xp.inf)))


_NTXENT = Pairs(
    Similarities("ntxent", _ntxent),
    lambda positives, _: positives,
    {"temperature": 0.07},
    temperature=SCALE,
)


@register(_NTXENT)
def ntxent(
    embeddings: ArrayT,
    target: Array,
    *,
    temperature: Array | float = 0.07,
    memory_budget: int | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Normalised temperature-scaled cross-entropy: each positive against the anchor's negatives.

    With ``s = cosine similarity / temperature``, an anchor's loss is::

        sum(-log(exp(s[p]) / (exp(s[p]) + sum(exp(s[n]) for n in negatives))) for p in positives)

    The mean is over the positive pairs, so an anchor adds its number of positives to the divisor.
    A zero vector has similarity 0 to everything, with zero gradient.

    Parameters
    ----------
    embeddings
        Shape (count, features).
    target
        Integer labels of shape (count,). Two views of one sample share a label.
    temperature
        A positive scalar, which may be learnable.
    memory_budget
        Bytes for one chunk's similarities. The default is 64 MiB on a CPU and 768 MiB on a GPU.

    Examples
    --------
    >>> import numpy as np
    >>> embeddings = np.array([[1.0, 0.0], [2.0, 0.0], [0.0, 1.0]])
    >>> print(ntxent(embeddings, [7, 7, 8], temperature=1.0).round(6), np.log1p(1 / np.e).round(6))
    0.313262 0.313262
    """
    arguments = {"embeddings": embeddings, "target": target, "temperature": temperature}
    result: ArrayT = _NTXENT({**arguments, **options}, memory_budget)
    return result


def _circle(
    xp: Namespace,
    row: Axes,
    similarity: Value,
    positive: Value,
    negative: Value,
    gamma: Value,
    margin: Value,
) -> Value:
    s = xp.where(similarity > 1.0, 1.0, similarity)
    apart = gamma * ((1.0 - s) + margin) * ((1.0 - s) - margin)
    close = gamma * ramp(xp, s + margin) * (s - margin)
    return _softplus(xp, _log_sum(xp, row, apart, positive) + _log_sum(xp, row, close, negative))


_CIRCLE = Pairs(
    Similarities(
        "circle", _circle, {"gamma": 80.0, "margin": 0.4}, gamma=SCALE, margin=NONNEGATIVE
    ),
    lambda positives, negatives: (positives > 0) & (negatives > 0),
    dict.fromkeys(("references", "reference_target", "reference_mask", "remove_diagonal"))
    | {"normalize": False},
)


@register(_CIRCLE)
def circle(
    embeddings: ArrayT,
    target: Array,
    *,
    references: Array | None = None,
    reference_target: Array | None = None,
    reference_mask: Array | None = None,
    gamma: Array | float = 80.0,
    margin: Array | float = 0.4,
    remove_diagonal: bool | None = None,
    normalize: bool = False,
    memory_budget: int | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Circle loss on unit vectors, which pushes hardest on the pairs that are furthest off.

    With ``s`` the dot products, capped at 1, an anchor's loss is::

        apart = gamma * (1 + margin - s) * (1 - margin - s)     for its positives
        close = gamma * max(s + margin, 0) * (s - margin)       for its negatives
        log(1 + sum(exp(apart)) * sum(exp(close)))

    The mean is over the anchors that have both a positive and a negative. As in Keras, every
    factor has a slope. Other arguments are as for `ntxent`.

    Parameters
    ----------
    references, reference_target, reference_mask
        Other vectors to compare the anchors with, such as a memory bank, with their labels and
        which of them count. The default is the anchors themselves.
    gamma, margin
        The scale, and how far a pair may be from its optimum.
    remove_diagonal
        Whether reference `i` is no positive of anchor `i`. By default that holds unless
        `references` is given.
    normalize
        First scale each vector to length 1. Pass True unless the model has done so.

    Examples
    --------
    >>> import numpy as np
    >>> embeddings = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]])
    >>> circle(embeddings, [7, 7, 8], gamma=10.0, reduction="none").round(3)
    array([10.4, 13.2,  0. ])
    """
    arguments = {
        "embeddings": embeddings,
        "target": target,
        "references": references,
        "reference_target": reference_target,
        "reference_mask": reference_mask,
        "gamma": gamma,
        "margin": margin,
        "remove_diagonal": remove_diagonal,
        "normalize": normalize,
    }
    result: ArrayT = _CIRCLE({**arguments, **options}, memory_budget)
    return result

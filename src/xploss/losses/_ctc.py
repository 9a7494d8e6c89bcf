"""Connectionist temporal classification."""

import math
from typing import NamedTuple, Unpack

from xploss._backends.lattice.portable import log_sum
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Options
from xploss._patterns.alignment import Alignment

_CTC, _CTC_FORWARD = Alignment("ctc"), Alignment("ctc_forward")


@register(_CTC)
def ctc(
    prediction: ArrayT,
    target: Array,
    *,
    lengths: Array | None = None,
    target_lengths: Array | None = None,
    frame_mask: Array | None = None,
    blank: int = 0,
    zero_infinity: bool = False,
    per_label: bool = False,
    **options: Unpack[Options],
) -> ArrayT:
    """Connectionist temporal classification: how unlikely the frames are to spell the labels.

    A *path* has one class for each frame. It spells what is left after merging its repeats and
    then removing its blanks. With ``p = softmax(prediction)``::

        -log(sum(prod(p[t, path[t]] for t in frames) for path in paths that spell target))

    An entry is one sequence. If no path spells its labels, it costs infinity with zero gradient.
    Padding may hold anything.

    Parameters
    ----------
    prediction
        Logits or log-probabilities of shape (batch, time, classes), with any strides.
    target
        Integer labels of shape (batch, labels). None of them is the blank.
    lengths, target_lengths
        Each sequence's number of frames and of labels. The default is all.
    frame_mask
        Shape (batch, time). Frames where it is false are left out, wherever they are.
    blank
        The class that spells nothing. -1 is the last.
    zero_infinity
        Count an infinite loss as 0.
    per_label
        Divide each loss by its number of labels, or by 1 if it has none, as torch's mean does.

    Examples
    --------
    Of the four paths through two frames, three spell one label, and none spells two equal ones:

    >>> import numpy as np
    >>> logits, labels = np.zeros((2, 2, 2)), np.array([[1, -1], [1, 1]])
    >>> np.exp(-ctc(logits, labels, target_lengths=[1, 2], reduction="none"))
    array([0.75, 0.  ])
    """
    arguments = {
        "prediction": prediction,
        "target": target,
        "lengths": lengths,
        "target_lengths": target_lengths,
        "frame_mask": frame_mask,
        "blank": blank,
        "zero_infinity": zero_infinity,
        "per_label": per_label,
    }
    result: ArrayT = _CTC({**arguments, **options})
    return result


class CTCForward(NamedTuple):
    """What `ctc_forward` returns: log-probabilities, which are -inf past a sequence's labels."""

    blank: Array
    """Shape (batch, time, labels + 1): that frames up to `t` spell `n` labels and end in blank."""
    label: Array
    """Shape (batch, time, labels): that frames up to `t` spell ``n + 1`` and end in the last."""
    prefix: Array
    """Shape (batch, labels + 1): that all the frames spell just the first `n` labels."""


def ctc_forward(
    prediction: Array,
    target: Array,
    *,
    lengths: Array | None = None,
    target_lengths: Array | None = None,
    frame_mask: Array | None = None,
    blank: int = 0,
) -> CTCForward:
    """The forward log-probabilities behind `ctc`, whose arguments it takes.

    `ctc` is minus `prefix` at the number of labels. A padded frame repeats the frame before.

    Examples
    --------
    >>> import numpy as np
    >>> forward = ctc_forward(np.zeros((1, 2, 2)), np.array([[1]]))
    >>> np.exp(forward.label[0, :, 0]), np.exp(forward.prefix[0])
    (array([0.5, 0.5]), array([0.25, 0.75]))
    """
    arguments = {
        "prediction": prediction,
        "target": target,
        "lengths": lengths,
        "target_lengths": target_lengths,
        "frame_mask": frame_mask,
        "blank": blank,
    }
    backend, states = _CTC_FORWARD.states(arguments)
    xp, blanks, labels = backend.xp, states[..., ::2], states[..., 1:][..., ::2]
    before = xp.concat([xp.full_like(blanks[:, -1, :1], -math.inf), labels[:, -1, :]], axis=1)
    with backend.quiet():
        prefix = log_sum(backend, blanks[:, -1, :], before)
    return CTCForward(blanks[:, 1:, :], labels[:, 1:, :], prefix)

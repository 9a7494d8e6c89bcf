"""The functions of ``optax.losses`` that score a whole sequence or batch."""

from typing import Any

import jax.numpy as jnp

from xploss._core.types import Array
from xploss._patterns.shapes import same_shape
from xploss.losses import _contrastive
from xploss.losses._ctc import ctc, ctc_forward
from xploss.optax._conventions import drop_in, float_type

_CTC_WORDS = {"target": "labels", "frame_mask": "logit_paddings", "blank": "blank_id"}


def _sequences(logit_paddings: Array, labels: Array, label_paddings: Array) -> dict[str, Any]:
    labels, padded = jnp.asarray(labels), jnp.asarray(label_paddings) != 0
    same_shape("ctc", padded.shape, labels.shape, "label_paddings")
    return {
        "target": labels.astype(int),
        "target_lengths": (~padded).sum(-1),
        "frame_mask": jnp.asarray(logit_paddings) == 0,
    }


def _bounded(losses: Array, log_epsilon: Array) -> Array:
    return jnp.where(losses == jnp.inf, -log_epsilon, losses)


@drop_in("blank_id", **_CTC_WORDS)
def ctc_loss(
    logits: Array,
    logit_paddings: Array,
    labels: Array,
    label_paddings: Array,
    *,
    blank_id: int = 0,
    log_epsilon: Array = -1e5,
) -> Array:
    """`xploss.ctc` of each sequence. One that cannot be aligned costs ``-log_epsilon``."""
    own = _sequences(logit_paddings, labels, label_paddings)
    return _bounded(ctc(jnp.asarray(logits), blank=blank_id, reduction="none", **own), log_epsilon)


@drop_in("blank_id", **_CTC_WORDS)
def ctc_loss_with_forward_probs(
    logits: Array,
    logit_paddings: Array,
    labels: Array,
    label_paddings: Array,
    *,
    blank_id: int = 0,
    log_epsilon: Array = -1e5,
) -> tuple[Array, Array, Array]:
    """`ctc_loss`, and `xploss.ctc_forward` with time first and `log_epsilon` for ``-inf``."""
    own = _sequences(logit_paddings, labels, label_paddings)
    blank, label, prefix = ctc_forward(jnp.asarray(logits), blank=blank_id, **own)
    losses = -jnp.take_along_axis(prefix, own["target_lengths"][:, None], axis=1)[:, 0]
    blank, label = (
        jnp.where(x == -jnp.inf, log_epsilon, x).swapaxes(0, 1)
        for x in (blank.at[:, -1].set(prefix), label)
    )
    return _bounded(losses, log_epsilon), blank, label


@drop_in()
def ntxent(embeddings: Array, labels: Array, temperature: Array = 0.07) -> Array:
    """`xploss.ntxent`: the mean over the pairs that share a label."""
    embeddings, labels = jnp.asarray(embeddings), jnp.asarray(labels)
    if not jnp.issubdtype(labels.dtype, jnp.integer):  # the core takes integers
        labels = jnp.searchsorted(jnp.sort(labels), labels)
    loss = _contrastive.ntxent(embeddings, labels, temperature=temperature)
    return loss.astype(float_type(embeddings, temperature))

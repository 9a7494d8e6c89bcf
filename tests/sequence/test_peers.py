"""Values and gradients against optax and Keras. torch's CTC is in `test_torch`."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss

pytestmark = pytest.mark.parity

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(3, 9, 5)).astype(np.float32)
LABELS = np.array([[1, 1, 4, 2], [3, 2, 0, 0], [0, 0, 0, 0]])
VECTORS = RNG.normal(size=(20, 6)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)
GROUPS = np.append(RNG.integers(0, 4, 19), 9)


def agree(ours, theirs, x):
    """Ours on NumPy, and theirs on JAX, or on torch if Keras has been loaded with that."""
    import jax

    step = xploss.value_and_grad(theirs)
    expected = jax.jit(step)(x) if isinstance(x, np.ndarray | jax.Array) else step(x)
    value, gradient = xploss.value_and_grad(ours)(np.asarray(x))
    assert_allclose(value, expected[0], rtol=1e-5, atol=1e-6)
    assert_allclose(gradient, expected[1], atol=2e-5 * abs(gradient).max())


@pytest.fixture
def keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    return pytest.importorskip("keras")


def test_ctc_and_its_forward_probabilities_match_optax():
    import optax

    frames = np.arange(9) != np.array([[9], [3], [8]])
    peer = partial(
        optax.losses.ctc_loss_with_forward_probs,
        logit_paddings=1.0 - frames,
        labels=LABELS,
        label_paddings=1.0 * (LABELS == 0),
    )
    keywords = {"target": LABELS, "target_lengths": [4, 2, 0], "frame_mask": frames}
    agree(partial(xploss.ctc, reduction="none", **keywords), lambda x: peer(x)[0], LOGITS)
    _, blank, label = (np.asarray(x) for x in peer(LOGITS))
    forward = xploss.ctc_forward(LOGITS, **keywords)
    pairs = (forward.blank[0, :-1], blank[:-1, 0]), (forward.prefix[0], blank[-1, 0])
    for ours, theirs in (*pairs, (forward.label[0], label[:, 0])):
        assert_allclose(np.maximum(ours, -1e4), np.maximum(theirs, -1e4), rtol=1e-5)


def test_ctc_matches_keras(keras):
    ours = partial(xploss.ctc, target=LABELS, target_lengths=[4, 2, 0])
    agree(ours, partial(keras.losses.CTC(), LABELS), keras.ops.array(LOGITS))


def test_ntxent_matches_optax():
    import optax

    ours, theirs = (
        partial(xploss.ntxent, target=GROUPS),
        partial(optax.losses.ntxent, labels=GROUPS),
    )
    agree(ours, theirs, 3 * VECTORS)


def test_circle_matches_keras(keras):
    ours = partial(xploss.circle, target=GROUPS)
    agree(ours, partial(keras.losses.Circle(), GROUPS), keras.ops.array(VECTORS))
    bank, labels = VECTORS[::-1][:8].copy(), GROUPS[:8]
    ours = partial(ours, references=bank, reference_target=labels, remove_diagonal=True)
    theirs = partial(keras.losses.circle, GROUPS, ref_labels=labels, ref_embeddings=bank)
    x = 0.9 * VECTORS  # clear of the cap's kink
    agree(partial(ours, reduction="none"), theirs, keras.ops.array(x))


def test_fenchel_young_matches_optax():
    import optax
    from jax.nn import logsumexp, softmax

    target = np.eye(5, dtype=np.float32)[np.arange(27).reshape(3, 9) % 5]
    functions = {"max_gradient": lambda x: np.array(softmax(x))}
    functions["max_function"] = partial(np.logaddexp.reduce, axis=-1)
    theirs = optax.losses.make_fenchel_young_loss(logsumexp)
    ours = partial(xploss.fenchel_young, target=target, reduction="none", **functions)
    agree(ours, lambda x: theirs(x, target), LOGITS)

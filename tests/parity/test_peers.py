"""Values and gradients against torch's own losses and against optax, at ordinary inputs."""

import numpy as np
import pytest

from tests.support.backends import NUMPY_PORTABLE, TORCH_PORTABLE
from tests.support.cases import frozen, make
from tests.support.oracle import assert_all_close

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
F = torch.nn.functional

pytestmark = pytest.mark.parity

WEIGHTS = frozen([0.5, 1.0, 3.0])


def peers(*rows):
    """Each row is a call of ours, then the peer's loss of a prediction and a target."""
    return pytest.mark.parametrize(("case", "peer"), rows, ids=[row[0].name for row in rows])


def rows(name, soft=False, **options):
    return make(name, options, (7, 3), soft)


def torch_weights():
    return torch.tensor(WEIGHTS)


@peers(
    (rows("mse"), F.mse_loss),
    (rows("mae"), F.l1_loss),
    (rows("huber", delta=0.5), lambda p, t: F.huber_loss(p, t, delta=0.5)),
    (rows("poisson"), lambda p, t: F.poisson_nll_loss(p, t, log_input=False, eps=0)),
    (rows("log_poisson"), F.poisson_nll_loss),
    (rows("binary_cross_entropy"), F.binary_cross_entropy),
    (
        rows("sigmoid_cross_entropy", pos_weight=WEIGHTS),
        lambda p, t: F.binary_cross_entropy_with_logits(p, t, pos_weight=torch_weights()),
    ),
    (rows("softmax_cross_entropy"), F.cross_entropy),
    (
        rows("softmax_cross_entropy", class_weight=WEIGHTS, label_smoothing=0.25, ignore_index=1),
        lambda p, t: F.cross_entropy(p, t, torch_weights(), ignore_index=1, label_smoothing=0.25),
    ),
    (
        # For a distribution torch divides by the number of rows, so compare the sums.
        rows(
            "softmax_cross_entropy",
            True,
            class_weight=WEIGHTS,
            label_smoothing=0.25,
            reduction="sum",
        ),
        lambda p, t: F.cross_entropy(p, t, torch_weights(), reduction="sum", label_smoothing=0.25),
    ),
    (
        rows("categorical_cross_entropy", class_weight=WEIGHTS),
        lambda p, t: F.nll_loss(p.log(), t, torch_weights()),
    ),
    (
        rows("softmax_kl_divergence", True),
        lambda p, t: F.kl_div(p.log_softmax(-1), t, reduction="batchmean"),
    ),
    (rows("cosine_distance"), lambda p, t: 1 - F.cosine_similarity(p, t).mean()),
)
def test_it_agrees_with_torch(case, peer):
    x = torch.tensor(case.x, requires_grad=True)
    value = peer(x, torch.tensor(case.keywords["target"]))
    value.backward()

    assert_all_close(case.on(TORCH_PORTABLE.value_and_grad), (value.item(), x.grad.numpy()))


@peers(
    (rows("mse"), optax.squared_error),
    (rows("huber", delta=0.5), lambda p, t: optax.huber_loss(p, t, delta=0.5)),
    (rows("log_cosh"), optax.log_cosh),
    (rows("sigmoid_cross_entropy"), optax.sigmoid_binary_cross_entropy),
    (
        rows("sigmoid_focal", gamma=0.5, alpha=0.25),
        lambda p, t: optax.sigmoid_focal_loss(p, t, gamma=0.5, alpha=0.25),
    ),
    (rows("softmax_cross_entropy"), optax.softmax_cross_entropy_with_integer_labels),
    (
        rows("softmax_cross_entropy", True, label_smoothing=0.25),
        lambda p, t: optax.softmax_cross_entropy(p, optax.smooth_labels(t, 0.25)),
    ),
    (
        rows("softmax_kl_divergence", True),
        lambda p, t: optax.kl_divergence(jax.nn.log_softmax(p), t),
    ),
    (rows("cosine_distance"), optax.cosine_distance),
)
def test_it_agrees_with_optax(case, peer):
    both = jax.jit(jax.value_and_grad(lambda p, t: peer(p, t).mean()))
    with jax.enable_x64():
        expected = jax.tree.map(np.asarray, both(case.x, case.keywords["target"]))

    assert_all_close(case.on(NUMPY_PORTABLE.value_and_grad), expected)

"""`xploss.optax` against ``optax.losses``, and the differences that docs/migration.md lists."""

import inspect
import math
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

jax, optax = pytest.importorskip("jax"), pytest.importorskip("optax")

import jax.numpy as jnp  # noqa: E402

import xploss  # noqa: E402
import xploss.optax as ours  # noqa: E402
from tests.adapters.optax_cases import CASES, bound  # noqa: E402

pytestmark = pytest.mark.parity

PEER, A, INF, NAN = optax.losses, jnp.array, math.inf, math.nan
LEFT_OUT = {"smooth_labels", "convex_kl_divergence"}  # not a loss, and a deprecated alias
COSTLY = {"ctc_loss_with_forward_probs"}


def quickly(function, *args):
    """One unoptimised XLA program, because compiling is all that these tests wait for."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def test_every_loss_of_optax_is_offered_or_listed_as_left_out():
    theirs = {name for name, x in vars(PEER).items() if callable(x) and name[0] != "_"}
    assert theirs - LEFT_OUT == set(ours.__all__) == set(CASES)


def test_signatures_are_optaxs_and_functions_pickle():
    def outline(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name in ours.__all__:
        function = getattr(ours, name)
        assert outline(function) == outline(getattr(PEER, name))
        assert pickle.loads(pickle.dumps(function)) is function


def test_other_names_are_optaxs_own():
    assert (ours.adam, ours.losses.l2_loss) == (optax.adam, ours.l2_loss)
    for name in LEFT_OUT:
        assert getattr(ours, name) is getattr(ours.losses, name) is getattr(PEER, name)
    assert not hasattr(ours, "l3_loss")


def compare(name, seed, dtype, tolerance):
    call, arrays = bound(name, seed, dtype)

    def outcome(source, arrays):
        values, pull_back = jax.vjp(partial(call, source), arrays)
        mixes = [(0.5 + 0.25 * (np.arange(x.size) % 5)).reshape(x.shape) for x in values]
        return (
            values + pull_back([m.astype(x.dtype) for m, x in zip(mixes, values, strict=True)])[0]
        )

    found, expected = quickly(lambda arrays: [outcome(s, arrays) for s in (ours, PEER)], arrays)
    for a, b in zip(found, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.isfinite(a).all()
        b = np.where(np.isnan(b), 0, b)  # optax's slope by a label outside `where`
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.exhaustive) if n in COSTLY else n for n in CASES]
)
def test_values_and_gradients_match_with_every_option(name):
    compare(name, 1, np.float32, 5e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", [0, 2, 3, 4])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_over_random_shapes_and_options(name, seed):
    with jax.enable_x64(seed > 2):
        compare(name, seed, *((np.float64, 1e-9) if seed > 2 else (np.float32, 5e-5)))


@pytest.mark.parametrize("name", CASES)
def test_shapes_and_dtypes_match(name):
    for seed, dtype in [(0, jnp.bfloat16), (2, np.float16), (3, np.float32)]:
        call, arrays = bound(name, seed, dtype)
        found, expected = (jax.eval_shape(partial(call, s), arrays) for s in (ours, PEER))
        assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]


def test_eager_calls_take_numpy_and_lists_and_are_seen_by_explain():
    for _ in range(2):
        assert ours.l2_loss(np.array([1.0, 3.0]), [0, 1]).tolist() == [0.5, 2]
        assert xploss.explain(ours.l2_loss, np.array([1.0, 3.0]), [0, 1]).path == "xla"


def test_a_column_against_a_vector_broadcasts_with_a_warning():
    with pytest.warns(UserWarning, match=r"\(3, 1\) and \(3,\) broadcast to \(3, 3\)"):
        assert jax.eval_shape(ours.huber_loss, np.ones((3, 1)), np.ones(3)).shape == (3, 3)


def both(call, x):
    """The sum of `call` and its gradient, here and in optax."""
    total = [jax.value_and_grad(lambda x, s=s: call(s, x).sum()) for s in (ours, PEER)]
    return quickly(lambda x: [f(x) for f in total], A(x))


def test_perceptrons_that_start_from_zeros_get_optaxs_gradient():
    def call(s, x):
        return s.perceptron_loss(x, A([1, -1, 1])).sum() + s.multiclass_perceptron_loss(x, A(1))

    found, expected = both(call, [0.0, 0.0, 0.0])
    assert_allclose(found[1], expected[1], rtol=1e-6)
    assert np.all(np.asarray(found[1]) != 0)


def test_a_row_with_a_label_out_of_range_is_nan_and_can_be_dropped():
    def call(s, x):
        losses = s.softmax_cross_entropy_with_integer_labels(x, A([-1, 2, -100]))
        return jnp.where(jnp.isnan(losses), 100.0, losses)

    found, expected = both(call, [[1.0, 2.0]] * 3)
    assert found[0] == pytest.approx(200 + math.log1p(math.exp(-1)))
    assert_allclose(found[1], expected[1], rtol=1e-5)


VALUES = {
    "forbidden class": (lambda s: s.softmax_cross_entropy(A([0, -INF]), A([1.0, 0])), NAN, 0),
    "forbidden class in KL": (lambda s: s.kl_divergence(A([0, -INF]), A([1.0, 0])), NAN, 0),
    "infinite logit": (lambda s: s.sigmoid_binary_cross_entropy(A(INF), A(1.0)), NAN, 0),
    "tiny error": (lambda s: s.log_cosh(A(1e-5)), 0, 5e-11),
    "confident row": (
        lambda s: s.softmax_cross_entropy_with_integer_labels(A([30.0, 0]), A(0)),
        0,
        math.exp(-30),
    ),
    "odd norm": (lambda s: s.triplet_margin_loss(A([0.0]), A([2.0]), A([1.0]), -1, 1), 0, 2),
    "target out of range": (lambda s: s.sigmoid_binary_cross_entropy(A(0.0), A(-1)), 0.6931, NAN),
    "hinge label out of range": (lambda s: s.multiclass_hinge_loss(A([0.0, 1]), A(2)), 2, NAN),
    "hinge label from the end": (lambda s: s.multiclass_hinge_loss(A([0.0, 1]), A(-1)), 2, 0),
    "label outside where": (
        lambda s: s.softmax_cross_entropy_with_integer_labels(
            A([0.0, 1]), A(1), where=A([True, False])
        ),
        -1,
        INF,
    ),
    "no positive pair": (lambda s: s.ntxent(jnp.eye(2), A([0, 1])), NAN, 0),
}


@pytest.fixture(scope="module")
def values():
    return quickly(lambda: {k: (call(PEER), call(ours)) for k, (call, _, _) in VALUES.items()})


@pytest.mark.parametrize("case", VALUES)
def test_values_that_differ(case, values):
    found = [float(x) for x in values[case]]
    assert found == pytest.approx(VALUES[case][1:], rel=1e-3, abs=0, nan_ok=True)


def test_a_zero_vector_is_at_distance_one():
    found, expected = both(lambda s, x: s.cosine_distance(x, A([1.0, 0])), [0.0, 0.0])
    assert np.isnan(expected[0])
    assert (found[0], np.any(found[1])) == (1, False)


def test_a_label_outside_where_has_no_slope():
    def call(s, labels):
        return s.softmax_cross_entropy(A([0.0, 1]), labels, where=A([True, False]))

    found, expected = both(call, [1.0, 0.0])
    assert np.isnan(expected[1][1])
    assert found[1][1] == 0


def test_what_cannot_be_aligned_gets_exactly_the_bound():
    def call(x):
        args = x, jnp.zeros((1, 1)), A([[1, 1, 1]]), A([[0, 0, 1]])
        slope = jax.grad(lambda x: ours.ctc_loss(x, *args[1:]).sum())(x)
        both = [s.ctc_loss_with_forward_probs(*args) for s in (ours, PEER)]
        return ours.ctc_loss(*args), slope, *both

    loss, slope, found, expected = quickly(call, np.zeros((1, 1, 2), np.float32))
    assert (loss[0], found[0][0], np.any(slope)) == (1e5, 1e5, False)
    assert 0 < abs(expected[0][0] - 1e5) < 1
    half = math.log(0.5)
    assert_allclose(found[1].ravel(), [half, half, -1e5, -1e5], rtol=1e-6)
    assert_allclose(found[2].ravel(), [half, -1e5, -1e5], rtol=1e-6)


def test_dice_takes_any_probabilities_also_under_jit():
    p, y = np.array([[0.5, 0.25]], np.float32), np.array([[1.0, 0.0]], np.float32)
    with pytest.raises(jax.errors.TracerBoolConversionError):
        jax.eval_shape(partial(PEER.binary_dice_loss, apply_sigmoid=False), p, y)
    found = quickly(partial(ours.binary_dice_loss, apply_sigmoid=False), p, y)
    assert_allclose(found, [1 - 1.5 / 1.875], rtol=1e-6)


ROWS = np.zeros((2, 3), np.float32)
ERRORS = {
    r"squared_error: predictions has shape \(2, 1\) but targets .* predictions\[\.\.\., 0\]": (
        lambda: ours.squared_error(ROWS[:, :1], ROWS[:, 0])
    ),
    r"huber_loss: the arguments have shapes \(2, 3\), \(2,\)": lambda: ours.huber_loss(
        ROWS, ROWS[:, 0]
    ),
    r"softmax_cross_entropy: axis is 2, but logits has shape": lambda: ours.softmax_cross_entropy(
        ROWS, ROWS, 2
    ),
    r"softmax_cross_entropy_with_integer_labels: labels has dtype float32": lambda: (
        ours.softmax_cross_entropy_with_integer_labels(ROWS, ROWS[:, 0])
    ),
    r"multiclass_hinge_loss: scores has shape \(2, 3\) but labels has shape \(3,\)": lambda: (
        ours.multiclass_hinge_loss(ROWS, np.zeros(3, int))
    ),
    r"dice_loss: reduction is 'avg'": lambda: ours.dice_loss(ROWS, ROWS, reduction="avg"),
}


@pytest.mark.parametrize("message", ERRORS, ids=lambda message: message.partition(":")[0])
def test_errors_use_optaxs_names(message):
    with pytest.raises((TypeError, ValueError), match=f"^{message}"):
        ERRORS[message]()


def test_the_portable_engine_names_the_value_behind_a_nan():
    with xploss.engine("portable"), pytest.raises(ValueError, match=r"^huber_loss: delta is -1"):
        ours.huber_loss(ROWS, ROWS, delta=-1.0)


def test_a_network_trains_as_with_optaxs_loss():
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 4)).astype(np.float32)
    start = [0.3 * random.normal(size=shape).astype(np.float32) for shape in ((4, 16), (16, 4))]

    def history(optax):
        optimizer = optax.adam(0.05)

        def loss(weights):
            logits = jnp.tanh(x @ weights[0]) @ weights[1]
            return optax.losses.softmax_cross_entropy_with_integer_labels(
                logits, x.argmax(1)
            ).mean()

        def step(carry, _):
            value, gradient = jax.value_and_grad(loss)(carry[0])
            updates, state = optimizer.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), state), value

        return quickly(lambda w: jax.lax.scan(step, (w, optimizer.init(w)), length=40)[1], start)

    found = history(ours)
    assert found[-1] < found[0] / 10
    assert_allclose(found, history(optax), rtol=1e-3)

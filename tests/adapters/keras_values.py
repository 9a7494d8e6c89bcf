"""Values, gradients, shapes and dtypes beside Keras's. test_keras_backends.py runs this file."""

import itertools

import numpy as np
import pytest

import xploss
from tests.adapters.keras_cases import (
    LOSSES,
    ON_JAX,
    REDUCTIONS,
    assert_same,
    draw,
    eager,
    generator,
    keras,
    normal,
    ops,
    ours,
    pick,
    tensor,
)

pytestmark = pytest.mark.parity


def differentiated(calls, y_pred):
    """The value and gradient of each call. On JAX they share one program."""

    def run(x):
        return [xploss.value_and_grad(call)(x) for call in calls]

    if ON_JAX:
        import jax

        run = jax.jit(run)
    return run(y_pred)


def compare(name, seed, as_class):
    rng = generator(name, seed)
    y_true, y_pred, options, samples = draw(name, rng)
    y_true = y_true.astype(np.float32) if y_true.dtype == np.float64 else y_true
    given = pick(rng, ["float32", "float32", "float16", "bfloat16"])
    reduction, dtype = pick(rng, REDUCTIONS), pick(rng, [None, None, given])
    shapes = [samples, samples, (), (*samples[:1], *(1 for _ in samples[1:])), (*samples, 1)]
    mask = pick(rng, [None, rng.random(samples) < 0.7])
    weight = pick(rng, [None, *(np.float32(rng.integers(0, 9, s) / 4) for s in shapes)])
    note = f"{seed}: {y_pred.shape} {given} {options} {reduction} {dtype} {weight} {mask}"

    def call(module, given, dtype):
        def run(x):
            x = ops.cast(x, given)
            if not as_class:
                return getattr(module, LOSSES[name][0])(tensor(y_true), x, **options)
            loss = getattr(module, name)(**options, reduction=reduction, dtype=dtype)
            return loss(tensor(y_true), tensor(x + 0, mask), weight)

        return run

    # Keras's own 16-bit arithmetic is too rough to compare with.
    calls = call(ours, given, dtype), call(keras.losses, "float32", None)
    found, expected = differentiated(calls, tensor(y_pred))
    result = (dtype or "float32") if as_class else "float32" if name == "CTC" else given
    assert keras.backend.standardize_dtype(found[0].dtype) == result, note
    assert_same(found[0], expected[0], note, 2e-5 if result == "float32" else 1e-2)
    assert_same(found[1], expected[1], note, 1e-4 if given == "float32" else 1e-2)


@eager
@pytest.mark.parametrize("name", LOSSES)
def test_every_option_matches(name):
    with xploss.engine("portable"):
        for seed in range(24):
            compare(name, seed, as_class=seed % 3 > 0)


SAMPLE = [
    "MeanSquaredLogarithmicError",
    "KLDivergence",
    "CosineSimilarity",
    "BinaryFocalCrossentropy",
    "SparseCategoricalCrossentropy",
    "Tversky",
]
REST = [pytest.param(x, marks=pytest.mark.exhaustive) for x in LOSSES if x not in SAMPLE]


@pytest.mark.parametrize("name", [*SAMPLE, *REST])
def test_kernels_and_xla_match(name):
    routes = xploss.explain(compare, name, 100, as_class=True).routes

    assert routes
    assert {route.path for route in routes} == {"xla" if ON_JAX else "numba"}


@eager
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["Huber", *SAMPLE])
def test_torch_compiles_a_loss_as_one_graph(name):
    import torch

    y_true, y_pred, options, samples = draw(name, generator(name, 1))
    arrays = [tensor(np.float32(x)) for x in (y_true, y_pred, np.full(samples, 2))]
    loss = getattr(ours, name)(**options)
    torch.compiler.reset()
    found = torch.compile(lambda *xs: loss(*xs), backend="aot_eager", fullgraph=True)(*arrays)

    assert_same(found, getattr(keras.losses, name)(**options)(*arrays))


SHAPES = [
    # y_true, y_pred, the sample weights, the masks
    ((3, 2), (3, 2), [(), (3,), (3, 1), (1,), (1, 3)], [(3,)]),
    ((3,), (3, 1), [(3,)], []),
    ((3, 1), (3, 2), [], []),
    ((3,), (3,), [(), (3,), (1,)], [()]),
    ((1, 2), (1, 2), [(), (1,)], [(1,)]),
    ((3, 4, 2), (3, 4, 2), [(3, 1), (3, 4, 1)], [(3, 4), (3, 1)]),
    ((3, 4, 2), (3, 4, 2), [(4,)], [(3, 4)]),
    ((3, 4), (3, 4, 1), [(3,)], []),
    ((3, 1, 2), (3, 1, 2), [(3,), (3, 4)], [(3, 1)]),
    ((0, 2), (0, 2), [(0,)], []),
]


@eager
@pytest.mark.parametrize("name", ["MeanAbsolutePercentageError", "KLDivergence"])
@pytest.mark.parametrize(("true", "pred", "weights", "masks"), SHAPES)
def test_ranks_weights_and_masks_line_up_as_in_keras(name, true, pred, weights, masks):
    y_true, y_pred = normal(true, 0), normal(pred, 1)
    for reduction, w, m in itertools.product(REDUCTIONS, [None, *weights], [None, *masks]):
        weight = None if w is None else np.asarray(np.abs(normal(w, 2)))
        mask = None if m is None else np.arange(np.prod(m)).reshape(m) % 3 != 1
        with xploss.engine("portable"):
            found, expected = (
                getattr(module, name)(reduction)(y_true, tensor(y_pred, mask), weight)
                for module in (ours, keras.losses)
            )
        assert_same(found, expected, f"{reduction}, weight {w}, mask {m}")


@eager
@pytest.mark.parametrize("name", LOSSES)
def test_a_class_can_compute_in_float64(name):
    y_true, y_pred, options, _ = draw(name, generator(name, 0))
    with xploss.engine("portable"):
        found, expected = (
            getattr(module, name)(**options, dtype="float64")(y_true, tensor(y_pred))
            for module in (ours, keras.losses)
        )
    assert keras.backend.standardize_dtype(found.dtype) == "float64"
    assert_same(found, expected)


@eager
@pytest.mark.parametrize("remove_diagonal", [True, False])
@pytest.mark.parametrize("given", [("ref_labels",), ("ref_labels", "ref_embeddings")])
def test_circle_takes_references(given, remove_diagonal):
    count = 3 + len(given)
    every = {"ref_labels": np.arange(count) % 3, "ref_embeddings": normal((count, 3), 1) / 3}
    options = {key: every[key] for key in given} | {"remove_diagonal": remove_diagonal}
    calls = [
        lambda x, module=module: module.circle(np.array([0, 0, 1, 5]), x, **options)
        for module in (ours, keras.losses)
    ]
    with xploss.engine("portable"):
        results = differentiated(calls, tensor(normal((4, 3), 0) / 3))
    for found, expected in zip(*results, strict=True):
        assert_same(found, expected)


@eager
@pytest.mark.parametrize("name", ["Circle", "SparseCategoricalCrossentropy"])
def test_a_function_tells_keras_which_samples_count(name):
    options = {} if name == "Circle" else {"ignore_class": 2}
    y_true, y_pred = np.array([0, 0, 1, 2]), tensor(np.abs(normal((4, 3), 0)) / 3)

    class Custom(ours.Loss):
        def call(self, y_true, y_pred):
            return getattr(ours, LOSSES[name][0])(y_true, y_pred, **options)

    with xploss.engine("portable"):
        found = Custom()(y_true, y_pred)
    assert_same(found, getattr(keras.losses, name)(**options)(y_true, y_pred))


@eager
@pytest.mark.parametrize(
    ("name", "y_true", "y_pred"),
    [
        ("binary_crossentropy", [[1, 1, 0, 1]], [[0, -0.5, -2, 1.5]]),
        ("binary_focal_crossentropy", [[1, 1, 0, 1]], [[0, -0.5, -2, 1.5]]),
        ("categorical_crossentropy", [[1, 0], [1, 0]], [[0, 1.0], [3, 9]]),
        ("categorical_focal_crossentropy", [[1, 0], [1, 0]], [[0, 1.0], [3, 9]]),
        ("hinge", [[0.5, -3]], [[1.0, 2]]),
        ("categorical_hinge", [[1, 9, -2]], [[4.0, -8, 1]]),
        ("cosine_similarity", [[1, 0], [1, 1], [0, 0]], [[1e-9, 1e-9], [0, 0], [1, 2]]),
        ("dice", [[0, 0]], [[0.0, 0]]),
        ("dice", [[1, 2]], [[4.0, -1]]),
        ("tversky", [[1, 0]], [[0.25, 0.5]]),
        ("kl_divergence", [[2, -1, 0.5]], [[0, 0.5, 3]]),
        ("mean_absolute_percentage_error", [[0]], [[1.0]]),
        ("mean_squared_logarithmic_error", [[3, -2]], [[-5.0, 1]]),
        ("poisson", [[2]], [[0.0]]),
    ],
)
@pytest.mark.parametrize("epsilon", [1e-7, 0.125])
def test_out_of_range_values_are_clipped_or_taken_as_in_keras(name, y_true, y_pred, epsilon):
    calls = [lambda x, m=m: getattr(m, name)(y_true, x) for m in (ours, keras.losses)]
    keras.config.set_epsilon(epsilon)
    try:
        with xploss.engine("portable"):
            results = differentiated(calls, tensor(y_pred, dtype="float32"))
    finally:
        keras.config.set_epsilon(1e-7)
    for found, expected in zip(*results, strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("activation", "name"), [("softmax", "categorical"), ("sigmoid", "binary")]
)
def test_attached_logits_are_ignored_as_keras_ignores_them(activation, name):
    """Only Keras's TensorFlow backend reads them, and would give 50."""
    y_pred = keras.activations.get(activation)(tensor([[-50.0, 0.0]]))
    with xploss.engine("portable"):
        found, expected = (
            getattr(module, f"{name}_crossentropy")(tensor([[1.0, 0.0]]), y_pred)
            for module in (ours, keras.losses)
        )
    assert_same(found, expected)
    assert float(found[0]) < 17

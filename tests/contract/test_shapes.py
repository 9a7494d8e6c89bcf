"""Empty arrays, 0-d arrays, and memory that is not one plain block."""

import numpy as np

import xploss
from tests.support import oracle
from tests.support.backends import MAIN, NUMPY, STRICT, TORCH, on
from tests.support.cases import FULL, PLAIN, each, leaders, losses, make, spread
from tests.support.oracle import assert_all_close, assert_close


def emptied(case):
    return case.changed(lambda a: a[:0])


@on(*MAIN, STRICT)
@each(losses(PLAIN))
def test_the_mean_of_an_empty_array_is_zero(backend, case):
    value, grad = emptied(case).on(backend.without_kernels().value_and_grad)

    assert_close(value, 0.0)
    assert grad.shape == emptied(case).x.shape


@on(*MAIN, STRICT)
@each([case for case in PLAIN if not case.takes("reduction")])
def test_a_score_of_no_samples_is_that_of_all_samples_dropped(backend, case):
    dropped = oracle.value(case.given(mask=False))

    value = emptied(case).on(backend.without_kernels().value)

    assert_close(value, dropped[:0] if dropped.ndim else dropped)


@on(*MAIN, STRICT)
@spread(leaders(losses(FULL)), none={"reduction": "none"}, axis={"axis": 0})
def test_an_empty_array_keeps_the_axes_that_are_not_reduced(backend, case, variant):
    case = emptied(case).given(**variant)

    value = case.on(backend.without_kernels().value)

    assert_close(value, np.zeros(case.entries[1:] if "axis" in variant else case.entries))


@on(*MAIN, STRICT)
@each([make(case.name, shape=(3,) if case.row_keyword else ()) for case in PLAIN])
def test_a_single_entry_needs_no_batch_axis(backend, case):
    value, grad = oracle.value_and_grad(case.changed(lambda a: a[None]))

    found = case.on(backend.value_and_grad)

    assert_all_close(found, (np.reshape(value, ()), grad[0]))


def every_other(a):
    return np.repeat(a, 2, axis=-1)[..., ::2]


def channels_last(a):
    return np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1)


def backwards(a):
    return np.flip(np.flip(a).copy())


@on(*NUMPY, *TORCH)
@spread(
    [make(case.name, shape=(4, 3, 2, 5)) for case in PLAIN],
    strided=(every_other, every_other),
    channels_last=(channels_last, channels_last),
    mixed=(np.asfortranarray, backwards),
)
def test_memory_layout_does_not_change_the_answer(backend, case, variant):
    laid_out = case.changed(variant[0], ["prediction"]).changed(variant[1], ["target"])

    assert not laid_out.x.flags.c_contiguous
    assert_all_close(laid_out.on(backend.value_and_grad), oracle.value_and_grad(case))


@on(*NUMPY)
@spread(
    leaders(PLAIN),
    byte_swapped=lambda a: a.astype(a.dtype.newbyteorder()),
    broadcast=lambda a: np.broadcast_to(a[:, :1], a.shape),
)
def test_unusual_numpy_arrays_give_what_plain_copies_do(backend, case, variant):
    unusual = case.changed(variant)
    plain = unusual.changed(lambda a: np.array(a.tolist()))

    with backend.active(case.x):
        value = case.function(unusual.x, **unusual.keywords)

    assert_close(value, oracle.value(plain))


@on(*NUMPY, *TORCH)
@each(FULL)
def test_inputs_are_never_written(backend, case):
    x, keywords = backend.array(case.x.copy()), backend.arrays(case.changed(np.copy).keywords)

    with backend.active(case.x):
        backend.call(xploss.value_and_grad(case.function), x, **keywords)

    np.testing.assert_array_equal(backend.numpy(x), case.x)
    for name in {"target", "weight", "mask"} & keywords.keys():
        np.testing.assert_array_equal(backend.numpy(keywords[name]), case.keywords[name])

"""What eager torch training does to a loss."""

from functools import partial

import numpy as np
import pytest

from tests.support import oracle
from tests.support.backends import TORCH, on
from tests.support.cases import FULL, PLAIN, each, leaders, make, reduces
from tests.support.oracle import assert_all_close, assert_close

torch = pytest.importorskip("torch")

pytestmark = on(*TORCH)


@pytest.fixture(autouse=True)
def _engine(backend, case):
    with backend.active(case.x):
        yield


@pytest.fixture
def x(backend, case):
    return backend.array(case.x).requires_grad_()


@pytest.fixture
def loss(backend, case):
    return partial(backend.call, case.function, **backend.arrays(case.keywords))


@pytest.fixture
def grad(case):
    return oracle.value_and_grad(case)[1]


@each(FULL)
def test_the_upstream_gradient_scales_the_gradient(backend, x, loss, grad):
    (-2.5 * loss(x).sum()).backward()

    assert_close(backend.numpy(x.grad), -2.5 * grad)


@each(FULL)
def test_a_second_backward_adds_the_same_gradient_again(backend, x, loss, grad):
    value = loss(x).sum()

    (3 * value).backward(retain_graph=True)
    value.backward()

    assert_close(backend.numpy(x.grad), 4 * grad)


@each(FULL)
def test_a_gradient_that_was_handed_out_is_not_handed_out_again(backend, x, loss, grad):
    value = loss(x).sum()

    torch.autograd.grad(value, x, retain_graph=True)[0].zero_()

    assert_close(backend.numpy(torch.autograd.grad(value, x)[0]), grad)


@each(FULL)
def test_the_loss_can_be_divided_in_place(backend, x, loss, grad):
    value = loss(x)

    value /= 4
    value.sum().backward()

    assert_close(backend.numpy(x.grad), grad / 4)


@each(FULL)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_the_gradient(backend, x, loss, grad, reentrant):
    from torch.utils.checkpoint import checkpoint

    checkpoint(loss, x, use_reentrant=reentrant).sum().backward()

    assert_close(backend.numpy(x.grad), grad)


@each(leaders(FULL))
def test_batched_upstream_gradients_each_get_an_answer(backend, x, loss, grad):
    upstream = backend.array(np.array([1.0, -2.0]))

    (found,) = torch.autograd.grad(loss(x).sum(), x, upstream, is_grads_batched=True)

    assert_close(backend.numpy(found), [grad, -2 * grad])


@each(leaders(FULL))
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_kept_when_gradients_are_off(backend, case, x, loss, mode):
    with mode():
        value = loss(x)

    assert not value.requires_grad
    assert_close(backend.numpy(value), oracle.value(case))


@each(leaders(PLAIN))
def test_a_default_device_keeps_the_path_and_does_not_move_the_result(backend, case, x, loss):
    with torch.device("meta"):
        value = loss(x)

    assert_close(backend.numpy(value), oracle.value(case))


@each(leaders(PLAIN))
def test_an_expanded_prediction_collects_the_gradient_of_its_copies(backend, case, loss):
    source = backend.array(case.x[:1]).requires_grad_()
    value, grad = oracle.value_and_grad(case.given(prediction=case.x[[0] * len(case.x)]))

    found = loss(source.expand(case.x.shape))
    found.backward()

    assert_all_close(map(backend.numpy, (found, source.grad)), (value, grad.sum(0, keepdims=True)))


@each([case.astype(np.float32) for case in PLAIN])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_does_not_lower_the_precision(backend, case, x, loss, dtype):
    with torch.autocast(backend.device, dtype):
        value = loss(x)

    assert value.dtype == torch.float32
    assert_close(backend.numpy(value), oracle.value(case))


@each([make(case.name, shape=(2**15, 4)) for case in leaders(PLAIN) if reduces(case)])
def test_grad_scaler_saves_gradients_too_small_for_float16(backend, case):
    # Multiplying by the identity makes autocast hand the loss a float16 prediction.
    narrow, device = case.astype(np.float32), backend.device
    x, keywords = backend.array(narrow.x).requires_grad_(), backend.arrays(narrow.keywords)
    optimizer, scaler = torch.optim.SGD([x]), torch.amp.GradScaler(device)

    with torch.autocast(device, torch.float16):
        prediction = x @ torch.eye(4, device=device)
        value = backend.call(case.function, prediction, **keywords)
    scaler.scale(value / 64).backward()
    scaler.unscale_(optimizer)

    assert (prediction.dtype, value.dtype) == (torch.float16, torch.float32)
    assert_close(backend.numpy(x.grad), oracle.value_and_grad(case)[1] / 64, 2.0**-10)

"""What is particular to torch: modules, marks, other modes, and the caller's state."""

import pytest

from xploss import check_gradients
from xploss.checking._frameworks import Torch

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def x(torch):
    return torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def cube(torch, backward=lambda up, x: up * 3 * x * x, jvp=lambda tangent, x: tangent * 3 * x * x):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x**3

        @staticmethod
        def backward(ctx, upstream):
            return backward(upstream, *ctx.saved_tensors)

        @staticmethod
        def jvp(ctx, tangent):
            return jvp(tangent, *ctx.saved_tensors)

    return Cube.apply


def test_a_module_runs_in_float64_and_nothing_of_the_callers_changes(torch, x):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    x.requires_grad_().grad = torch.ones_like(x)
    before = [t.clone() for t in (x, x.grad, torch.get_rng_state(), *model.state_dict().values())]
    report = check_gradients(model, x)
    after = (x, x.grad, torch.get_rng_state(), *model.state_dict().values())
    assert report.passed, report
    assert report.precision == "float64"
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(before, after, strict=True))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_parameters_are_checked_through_functional_call(torch, x):
    model = torch.nn.GRU(4, 2)
    parameters = dict(model.named_parameters())
    report = check_gradients(torch.func.functional_call, model, parameters, x, check_probes=False)
    assert report.passed, report
    assert len(report.checked) == 5


def test_it_works_where_gradients_are_off(torch, x):
    with torch.inference_mode():
        assert check_gradients(cube(torch), x.clone(), check_probes=False).passed


def test_a_missing_gradient_fails_unless_the_caller_marked_others(torch, x):
    def loss(prediction, target):
        return (prediction - target.detach()).square().sum()

    (failure,) = check_gradients(loss, x, x.flip(0)).failures
    assert failure.argument == "target"
    assert "check_only" in failure.cause
    assert check_gradients(loss, x, x.flip(0), check_only="prediction").passed
    report = check_gradients(loss, x.clone().requires_grad_(), x.flip(0))
    assert report.passed
    assert report.notes == ("target was not checked: no gradient is computed for it.",)


def test_an_argument_that_torch_cannot_differentiate_by_is_noted(torch, x):
    loss = torch.nn.functional.cross_entropy
    report = check_gradients(loss, x, torch.tensor([0, -100, 3]), weight=x[0].abs())
    assert report.passed, report
    assert report.checked == ("input",)


def test_a_backward_that_raises_or_writes_to_its_upstream_is_reported(torch, x):
    (failure,) = check_gradients(cube(torch, lambda up, x: up.T), x).failures
    assert (failure.kind, failure.argument) == ("raised", "x")
    (failure,) = check_gradients(cube(torch, lambda up, x: up.mul_(3 * x * x)), x).failures
    assert (failure.kind, failure.argument) == ("in place", "the upstream gradient")


def test_a_kernel_that_reads_float64_as_float32_is_checked_in_float32(torch, x):
    def kernel(up, x):
        return up * 3 * x.view(torch.float32)[:, :4] ** 2

    report = check_gradients(cube(torch, kernel), x)
    assert report.passed, report
    assert report.precision == "float32"


def test_a_far_branch_that_misses_the_upstream_is_caught(torch):
    lazy = cube(torch, lambda up, x: torch.where(x > 50, 1.0, up) * 3 * x * x)
    (failure,) = check_gradients(lazy, torch.tensor(0.5)).failures
    assert (failure.kind, failure.probe) == ("upstream", "large x")


def test_a_racy_backward_is_called_nondeterministic(torch, x):
    generator = torch.Generator().manual_seed(0)
    racy = cube(torch, lambda up, x: up * torch.rand(x.shape, generator=generator))
    assert check_gradients(racy, x).failures[0].kind == "nondeterministic"


def test_probabilities_stay_in_range_where_a_device_would_assert(torch, x, monkeypatch):
    monkeypatch.setattr(Torch, "fragile", lambda *_: True)
    seen = []
    assert check_gradients(lambda p: seen.append(p.detach()) or p.sin(), x.sigmoid()).passed
    assert 0 <= torch.stack(seen).min() <= torch.stack(seen).max() <= 1


def test_strides_reach_the_function(torch, x):
    seen = set()
    assert check_gradients(lambda x: seen.add(x.stride()) or x.sin(), x.T[::2]).passed
    assert seen == {(2, 4)}
    assert check_gradients(torch.sin, x[0].expand(2, 4), check_probes=False).passed


def test_second_order_is_checked_on_request(torch, x):
    assert check_gradients(cube(torch), x, check_second_order=True).passed
    once = cube(torch, lambda up, x: up * 3 * x * x.detach())
    assert check_gradients(once, x).passed
    (failure,) = check_gradients(once, x, check_second_order=True).failures
    assert (failure.mode, failure.argument) == ("second order", "x")
    assert failure.got == pytest.approx(failure.expected / 2)


def test_a_linear_function_has_a_second_order(torch, x):
    report = check_gradients(torch.sum, x, check_second_order=True, check_probes=False)
    assert report.passed, report


def test_forward_mode_is_checked_on_request(torch, x):
    assert check_gradients(cube(torch), x, check_forward_mode=True).passed
    factor = torch.ones(3, 4)
    factor[2, 1] = 2
    wrong = cube(torch, jvp=lambda tangent, x: factor * tangent * 3 * x * x)
    assert check_gradients(wrong, x).passed
    (failure,) = check_gradients(wrong, x, check_forward_mode=True).failures
    assert (failure.mode, failure.index) == ("forward mode", (2, 1))
    assert failure.got == pytest.approx(2 * failure.expected)


def test_complex_outputs_are_checked_by_their_parts(torch, x):
    assert check_gradients(torch.fft.rfft, x, check_probes=False).passed

"""The sequence and pair losses under torch's compiler, transforms and autocast."""

from functools import partial

import numpy as np
import pytest

import xploss

torch = pytest.importorskip("torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close
pytestmark = pytest.mark.torch


def normal(*shape, dtype=None):
    return torch.tensor(np.random.default_rng(0).normal(size=shape), dtype=dtype or torch.float32)


def ctc(x):
    index = partial(torch.tensor, device=x.device)
    labels, lengths = index([[1, 2, 2], [3, 9, 9], [1, 1, 1]]), index([0, 1, 0])
    sizes = {"lengths": x.shape[1] - lengths, "target_lengths": index([3, 1, 3])}
    return xploss.ctc(x, labels, mask=lengths < 2, zero_infinity=True, per_label=True, **sizes)


def ntxent(x):
    labels = torch.arange(len(x), device=x.device) % 3
    return xploss.ntxent(x, labels, temperature=x[0, 0].exp(), mask=labels != 1, memory_budget=64)


def circle(x):
    labels = torch.arange(len(x), device=x.device) % 3
    bank = {"references": x[1:], "reference_target": labels[1:], "remove_diagonal": True}
    return xploss.circle(x, labels, gamma=2.0, normalize=True, memory_budget=64, **bank)


def fenchel_young(x):
    maximum = partial(torch.logsumexp, dim=-1)
    return xploss.fenchel_young(x, x.detach().softmax(-1) ** 2, max_function=maximum)


SHAPES = {ctc: (3, 4, 5), ntxent: (8, 4), circle: (8, 4), fenchel_young: (3, 4)}
each = pytest.mark.parametrize("loss", SHAPES, ids=lambda loss: loss.__name__)


def step(loss, x):
    value = loss(x := x.detach().requires_grad_())
    return value, torch.autograd.grad(3 * value, x)[0]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ctc_matches_torchs_on_a_transposed_view(reduction):
    x, labels = normal(12, 4, 6, dtype=torch.float64), torch.arange(20).view(4, 5) ** 2 % 5 + 1
    lengths, counts = torch.tensor([12, 9, 5, 12]), torch.tensor([5, 3, 5, 0])

    def ours(x):
        keywords = {"zero_infinity": True, "per_label": reduction == "mean", "reduction": reduction}
        view = x.log_softmax(2).transpose(0, 1)
        return xploss.ctc(view, labels, lengths=lengths, target_lengths=counts, **keywords)

    def theirs(x):
        return F.ctc_loss(x.log_softmax(2), labels, lengths, counts, 0, reduction, True)

    assert xploss.explain(ours, x).path == "numba"
    assert_close(*(step(lambda x, f=f: f(x).square().sum(), x) for f in (ours, theirs)))


def check_compiled(loss, compiler):
    x = normal(*SHAPES[loss])
    assert_close(step(torch.compile(loss, fullgraph=True, backend=compiler), x), step(loss, x))


@pytest.mark.parametrize("loss", [ctc, ntxent], ids=lambda loss: loss.__name__)
def test_one_compiled_graph_gives_the_same(loss):
    check_compiled(loss, "aot_eager")


@pytest.mark.exhaustive
@each
def test_inductor_gives_the_same(loss):
    check_compiled(loss, "inductor")


@pytest.mark.exhaustive
@each
def test_dynamic_shapes_compile_once(loss):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        loss, fullgraph=True, dynamic=True, backend=lambda g, _: graphs.append(g) or g
    )
    for size in (7, 11):
        x = normal(3, size, 5) if loss is ctc else normal(size, 4)
        assert_close(step(compiled, x), step(loss, x))
    assert len(graphs) == 1


@pytest.mark.parametrize("exports", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_loop_over_frames_does_not_unroll(exports):
    class Forward(torch.nn.Module):
        def forward(self, x):
            return (
                ctc(x)
                if exports
                else xploss.ctc_forward(x, torch.tensor([[1, 2]] * 3)).prefix.sum()
            )

    x, graphs = normal(3, 300, 5), []
    if exports:
        traced = torch.export.export(Forward(), (x,)).module()
        graphs.append(traced)
    else:
        traced = torch.compile(
            Forward(), fullgraph=True, backend=lambda g, _: graphs.append(g) or g
        )
    assert_close(traced(x), Forward()(x))
    assert len(graphs[0].graph.nodes) < 300


@each
def test_torch_func_batches_and_pushes_forward(loss):
    x = normal(2, *SHAPES[loss], dtype=torch.float64)
    slopes = torch.stack([step(loss, one)[1] / 3 for one in x])
    assert_close(torch.func.vmap(torch.func.grad(loss))(x), slopes)
    assert_close(torch.func.jvp(loss, (x[0],), (x[1],))[1], (slopes[0] * x[1]).sum())


@each
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("engine", ["auto", "portable"])
def test_autocast_leaves_the_loss_in_float32(loss, dtype, engine):
    x = normal(*SHAPES[loss], dtype=dtype)
    expected = step(loss, x)
    with torch.autocast("cpu"), xploss.engine(engine):
        value = loss(x.requires_grad_())
    (slope,) = torch.autograd.grad(3 * value, x)
    assert (value.dtype, slope.dtype) == (torch.float32, dtype)
    assert_close((value, slope), expected)


@each
def test_nothing_is_read_on_the_host(loss):
    """Meta tensors have no contents, so any wait for a device would raise."""
    value, slope = step(loss, torch.empty(SHAPES[loss], device="meta"))
    assert value.is_meta
    assert slope.shape == SHAPES[loss]


def test_the_sweep_for_gpus_reads_nothing_on_the_host():
    from xploss._backends.lattice import with_slope
    from xploss._backends.torch import TORCH
    from xploss._core.lattice import Lattice

    x, symbols = torch.empty(2, 4, 3, device="meta"), torch.empty(2, 5, dtype=int, device="meta")
    losses, slope = with_slope(
        TORCH, "ctc", x, Lattice(symbols, symbols > 0, symbols[:, 0], x[..., 0] > 0)
    )
    assert slope(losses).shape == x.shape


def test_ctc_survives_checkpoints_and_a_second_backward():
    x = normal(*SHAPES[ctc]).requires_grad_()
    value = torch.utils.checkpoint.checkpoint(ctc, x, use_reentrant=False)
    value.backward(retain_graph=True)
    (2 * value).backward()
    assert_close(x.grad, step(ctc, x)[1])


def test_ctcs_operator_keeps_torchs_rules():
    from xploss._backends.torch.lattice import _forward

    x, symbols = normal(4, 2, 3).transpose(0, 1).requires_grad_(), torch.tensor([[0, 1, 0]] * 2)
    lattice = symbols, symbols > 0, torch.tensor([3, 1]), torch.ones(2, 4, dtype=bool)
    torch.library.opcheck(_forward, ("", "ctc", x, *lattice, True))

"""Linear losses on DTensors exchange per-token numbers and the hidden gradient, chunk by chunk."""

import numpy as np
import pytest

import xploss
from tests.distributed.calls import LINEAR, assert_close, make_linear, sampled, scored
from tests.distributed.workers import on_ranks

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from torch.distributed.tensor import Replicate  # noqa: E402

from tests.distributed.meshes import arguments, collectives, divided, tensor, whole  # noqa: E402

CE = xploss.linear_cross_entropy
HIDDEN = (0, 1, None)
"""The hidden states have the tokens' two axes, and not the classes, which are axis 2."""


def results(call, x, arrays):
    """The value, and the gradients by the hidden states, the projection and the bias."""
    inputs = [a.requires_grad_() for a in (x, arrays["projection"], arrays["bias"])]
    value = scored(call.run(x, arrays))
    return [value, *torch.autograd.grad(value, inputs, torch.ones_like(value))]


def check(call, way, x=None):
    placed, arrays = arguments(call, way, HIDDEN)
    found = [whole(a) for a in results(call, placed if x is None else x, arrays)]
    with xploss.engine("portable"):
        plain = {name: torch.tensor(a) for name, a in call.arrays.items()}
        for ours, theirs in zip(found, results(call, torch.tensor(call.x), plain), strict=True):
            assert_close(ours, whole(theirs))


@sampled("engine", ["portable", "auto"], "portable")
@sampled("case", LINEAR, "everything")
@on_ranks
def test_any_division_of_tokens_and_classes_gives_the_same(case, engine):
    function, options = LINEAR[case]
    call = make_linear(function, (5, 3), 11, memory_budget=200, **options)
    with xploss.engine(engine):
        for way in [(0,), (2,), (0, 2), (1, 0)]:
            check(call, way)


@on_ranks
def test_kernels_sweep_chunks_of_the_local_logits():
    call = make_linear(CE, (6, 4), 11, memory_budget=96)
    with collectives() as found:
        ran = xploss.explain(results, call, *arguments(call, (2,), HIDDEN))
    assert ran.path == "numba"
    # Three classes on the widest rank make chunks of at most 8 tokens, and 9 tokens are kept.
    assert [size for _, size in found] == [5 * 4] * 3 + [4 * 4] * 3
    check(call, (2,))
    check(call, (0, 2))


@on_ranks
def test_traffic_is_three_numbers_a_kept_token_and_the_hidden_gradient():
    for classes in (11, 4099):
        call = make_linear(CE, (6, 4), classes)
        x, arrays = arguments(call, (2,), HIDDEN)
        with collectives() as found:
            _, by_hidden, by_projection, _ = results(call, x, arrays)
            by_hidden.redistribute(placements=[Replicate()])
        assert found == [("all_reduce", 9 * 4)] * 3 + [("all_reduce", x.numel() * 4)]
        assert by_projection.placements == arrays["projection"].placements


@on_ranks
def test_the_smaller_of_tokens_and_projection_is_gathered_when_one_dimension_divides_both():
    def gathered(tokens, classes):
        call = make_linear(CE, tokens, classes)
        x, arrays = divided(call.x, (0,)), arguments(call, (2,), HIDDEN)[1]
        check(call, (2,), x)
        with collectives() as found:
            call.run(x, arrays)
        return max(size for kind, size in found if kind == "all_gather")

    with xploss.engine("portable"):
        assert gathered((4, 2), 64) == gathered((4, 2), 256) == 2 * 6 * 4
        assert gathered((16, 4), 8) == 2 * 6 * 4


@on_ranks
def test_plain_hidden_states_and_a_learnt_cap_get_whole_gradients():
    call = make_linear(CE, weighted=True, reduction="none")

    def gradients(arrays):
        x, cap = tensor(call.x).requires_grad_(), torch.tensor(3.0, requires_grad=True)
        weight = tensor(call.arrays["weight"]).requires_grad_()
        call.given(softcap=cap).run(x, arrays | {"weight": weight}).sum().backward()
        return [a.grad.numpy() for a in (x, cap, weight)]

    with xploss.engine("portable"):
        found = gradients(arguments(call, (0, 2), HIDDEN)[1])
        expected = gradients({name: tensor(a) for name, a in call.arrays.items()})
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.exhaustive
@on_ranks
def test_float16_with_class_weights_that_differ_between_ranks():
    call = make_linear(CE, weighted=True, label_smoothing=0.25, z_loss=0.1, memory_budget=100)
    call.arrays["class_weight"][0] = 40
    x, arrays = arguments(call, (2,), HIDDEN)
    expected = [whole(a) for a in results(call, x, arrays)]
    halves = {name: arrays[name].detach().half() for name in ("projection", "bias")}
    for ours, theirs in zip(
        results(call, x.detach().half(), arrays | halves), expected, strict=True
    ):
        np.testing.assert_allclose(whole(ours), theirs, atol=0.01 * np.abs(theirs).max())


@pytest.mark.exhaustive
@pytest.mark.parametrize("way", [(0,), (0, 2)], ids=str)
@on_ranks
def test_torch_compile(way):
    torch.compiler.reset()
    compiled = torch.compile(CE, backend="aot_eager", fullgraph=2 not in way)
    call = make_linear(CE, memory_budget=200)
    found = results(call._replace(function=compiled), *arguments(call, way, HIDDEN))
    for ours, theirs in zip(found, results(call, *arguments(call, way, HIDDEN)), strict=True):
        assert_close(whole(ours), whole(theirs))

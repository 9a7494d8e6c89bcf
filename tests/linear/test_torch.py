"""Linear losses in the places where torch training puts them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from tests.linear import reference
from tests.linear.reference import CHUNKED, PAIRS, arguments, gradient
from tests.support.backends import CUDA_FUSED, TORCH_FUSED, on

torch = pytest.importorskip("torch")

pytestmark = on(TORCH_FUSED, CUDA_FUSED)
BOTH = ("hidden", "projection")


def tensors(backend, keywords, dtype=None, by=BOTH):
    given = backend.arrays(keywords)
    return given | {key: given[key].to(dtype).requires_grad_() for key in by} | CHUNKED


def assert_gradients(given, keywords, name="cross_entropy", factor=1.0, tolerance=1e-12):
    for by in BOTH:
        right = factor * gradient(PAIRS[name][1], keywords, by)
        assert_allclose(given[by].grad.double().cpu(), right, atol=tolerance * np.abs(right).max())


def products(function):
    """The floating-point operations in the matrix products of a call."""
    with torch.profiler.profile(record_shapes=True) as profile:
        function()
    events = [e for e in profile.events() if e.name in ("aten::mm", "aten::addmm_")]
    shapes = [[s for s in event.input_shapes if s][event.name != "aten::mm" :] for event in events]
    return sum(a[0] * a[1] * b[1] for a, b, *_ in shapes)


@pytest.mark.parametrize(("by", "count"), [(BOTH, 3), (("hidden",), 2), ((), 1)])
def test_only_kept_tokens_and_wanted_gradients_are_multiplied(backend, by, count):
    keywords = arguments("cross_entropy")
    given = tensors(backend, keywords, by=by)

    def step():
        loss = xploss.linear_cross_entropy(**given)
        return loss.backward() if by else None

    kept = np.sum(keywords["target"] != -100)
    assert products(step) == count * kept * reference.FEATURES * reference.CLASSES


def test_tied_weights_get_both_their_gradients(backend):
    keywords = arguments("cross_entropy")
    table, labels = backend.array(keywords["projection"]).requires_grad_(), keywords["target"]
    ids = np.arange(labels.size).reshape(labels.shape) % reference.CLASSES

    hidden = table[backend.array(ids)]
    xploss.linear_cross_entropy(hidden, table, backend.array(labels), **CHUNKED).backward()

    right = gradient(
        lambda w: reference.cross_entropy(w[ids], w, labels), {"w": keywords["projection"]}, "w"
    )
    assert_allclose(table.grad.cpu(), right, atol=1e-13)


def test_a_second_backward_and_in_place_scaling(backend):
    keywords = arguments("cross_entropy", reduction="sum")
    given = tensors(backend, keywords)
    loss = xploss.linear_cross_entropy(**given)
    loss /= 4
    loss.backward(retain_graph=True)
    (2 * loss).backward()
    assert_gradients(given, keywords, factor=0.75)


def test_checkpointing(backend):
    keywords = arguments("cross_entropy")
    given = tensors(backend, keywords)
    torch.utils.checkpoint.checkpoint(
        xploss.linear_cross_entropy, use_reentrant=False, **given
    ).backward()
    assert_gradients(given, keywords)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("autocast", [True, False])
def test_float16_keeps_tiny_gradients_under_a_loss_scale(backend, autocast, reduction):
    keywords = arguments("cross_entropy", reduction=reduction)
    keywords |= {key: keywords[key].astype(np.float16).astype(np.float64) for key in BOTH}
    given = tensors(backend, keywords, torch.float32 if autocast else torch.float16)
    with torch.autocast(backend.device, torch.float16, enabled=autocast):
        loss = xploss.linear_cross_entropy(**given)
    assert loss.dtype == torch.float32
    # Unscaled, these gradients are below float16's range. Only float32 weights can hold them.
    factor = 2.0**-30 * (1 if autocast else 2.0**26)
    (loss * factor).sum().backward()
    assert_gradients(given, keywords, factor=factor, tolerance=5e-3)


def test_second_derivatives_and_forward_mode(backend):
    given = backend.arrays(arguments("cross_entropy", tokens=(4,)))

    def loss(hidden, projection):
        return xploss.linear_cross_entropy(hidden, projection, given["target"], memory_budget=600)

    inputs = [given[key].requires_grad_() for key in BOTH]
    options = {"fast_mode": True}
    assert torch.autograd.gradcheck(
        loss, inputs, check_forward_ad=True, check_batched_grad=True, **options
    )
    assert torch.autograd.gradgradcheck(loss, inputs, **options)


def test_torch_func(backend):
    keywords = arguments("cross_entropy")
    given = backend.arrays(keywords)
    each = torch.func.grad(
        lambda x, y: xploss.linear_cross_entropy(
            x, given["projection"], y, reduction="sum", **CHUNKED
        )
    )
    slopes = torch.func.vmap(each)(given["hidden"], given["target"])
    right = gradient(reference.cross_entropy, keywords | {"reduction": "sum"}, "hidden")
    assert_allclose(slopes.cpu(), right, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("cross_entropy", arguments("cross_entropy", "bias", "weight", softcap=3.0, z_loss=0.1)),
        ("cross_entropy", arguments("cross_entropy", reduction="none")),
        ("kl_divergence", arguments("kl_divergence", "mask", temperature=2.0)),
        ("token_stats", arguments("token_stats")),
    ],
)
def test_it_compiles_to_one_graph_that_saves_no_logits(backend, name, keywords):
    torch.compiler.reset()
    given, saved = tensors(backend, keywords), []
    compiled = torch.compile(PAIRS[name][0], fullgraph=True, backend="aot_eager")

    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved.append(x.shape) or x, lambda x: x
    ):
        value = compiled(given["hidden"], **{k: v for k, v in given.items() if k != "hidden"})
    (3 * value).sum().backward()

    assert_allclose(value.detach().cpu(), PAIRS[name][1](**keywords), atol=1e-13)
    assert_gradients(given, keywords, name, factor=3)
    assert saved
    assert not [shape for shape in saved if len(shape) > 1 and shape[-1] == reference.CLASSES]


def test_one_dynamic_graph_serves_every_length(backend):
    torch.compiler.reset()
    compiled = torch.compile(
        xploss.linear_cross_entropy, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for stance, length in (("default", 7), ("fail_on_recompile", 50)):
        keywords = arguments("cross_entropy", tokens=(3, length))
        with torch.compiler.set_stance(stance):
            value = compiled(**tensors(backend, keywords))
        assert_allclose(value.item(), reference.cross_entropy(**keywords))

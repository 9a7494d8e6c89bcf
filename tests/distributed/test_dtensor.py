"""Losses and scores on DTensors equal those of one process, and exchange only totals."""

import numpy as np
import pytest

import xploss
from tests.distributed.calls import assert_close, make, registry, sampled
from tests.distributed.workers import on_ranks
from xploss._core.registry import REGISTRY

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from torch.distributed.tensor import DTensor, Partial, Replicate, Shard  # noqa: E402

from tests.distributed.meshes import arguments, collectives, divided, mesh, tensor, whole  # noqa: E402

SHAPE = (5, 3, 7)
"""Over four ranks, the first axis has shards of 2, 2, 1 and 0, and the last of 2, 2, 2 and 1."""
BATCH, CLASSES, BOTH = (0,), (2,), (0, 2)
CE = "softmax_cross_entropy"


def check(call, way, path=None, convert=arguments):
    x, arrays = convert(call, way)
    found = []
    ran = xploss.explain(
        lambda: found.extend(call.run(x, arrays, xploss.value_and_grad(call.function)))
    )
    if path and x.to_local().numel() and x.to_local().shape[-1] > 1:
        assert ran.path == path, ran
    assert found[1].placements == x.placements
    for ours, theirs in zip([whole(x) for x in found], call.expected(), strict=True):
        assert_close(ours, theirs)
    return found[0]


def path_of(name):
    return "numba" if REGISTRY[name].definition.fusable else "portable"


@registry(CE, "huber", "r2", "multilabel_margin")
@on_ranks
def test_kernels_run_on_the_shards_of_a_2d_mesh(name):
    check(make(name, SHAPE), BOTH, path_of(name))


@sampled("name", ["mse", CE, "r2", "median_absolute_error"], "mse")
@on_ranks
def test_shards_may_be_uneven_or_empty(name):
    check(make(name, SHAPE, full=False), BATCH, path_of(name))


@registry(rows=True)
@on_ranks
def test_kernels_run_on_divided_rows(name):
    soft = "label_smoothing" in REGISTRY[name].definition.keywords
    check(make(name, SHAPE, soft=soft), CLASSES, path_of(name))


@registry(CE, "r2", "rmse", "cosine_distance", "multiclass_hinge", "multiclass_sparsemax")
@on_ranks
def test_the_portable_path_agrees(name):
    with xploss.engine("portable"):
        for way in (BATCH, (2, 2), (1, 0), (None, 2)):
            check(make(name, SHAPE), way, "portable")


@sampled("engine", ["portable", "auto"], "portable")
@on_ranks
def test_every_reduction_keeps_the_axes_that_it_leaves_divided(engine):
    replicated, kept = (Replicate(), Replicate()), (Shard(0), Replicate())
    for options, placements in [
        ({"reduction": "none"}, kept),
        ({"reduction": "sum"}, replicated),
        ({"axis": 1}, kept),
        ({"axis": 0}, replicated),
        ({"denominator": 3.0}, replicated),
    ]:
        with xploss.engine(engine):
            assert check(make(CE, SHAPE).given(**options), BOTH).placements == placements


@on_ranks
def test_divided_classes_exchange_three_numbers_a_row():
    for classes in (8, 4096):
        x, arrays = arguments(make(CE, (6, classes), full=False), (1,))
        with collectives() as found:
            xploss.softmax_cross_entropy(x, **arrays).backward()
        assert found == [("all_reduce", 6 * 4)] * 3


@on_ranks
def test_a_divided_batch_exchanges_a_sum_and_a_count():
    x, arrays = arguments(make(CE, (8, 8), full=False), BATCH)
    with collectives() as found:
        xploss.softmax_cross_entropy(x, **arrays).backward()
    assert found == [("all_reduce", 2 * 4)]


@registry(CE, "multiclass_sparsemax", rows=True)
@on_ranks
def test_traffic_grows_with_the_classes_only_for_a_sort(name):
    def traffic(classes):
        call = make(name, (4, 2, classes))
        x, arrays = arguments(call, CLASSES)
        with xploss.engine("portable"), collectives() as found:
            call.run(x, arrays, xploss.value_and_grad(call.function))
        return sum(size for _, size in found)

    few, many = traffic(8), traffic(64)
    assert few > 0
    assert (many == few) == REGISTRY[name].definition.fusable


@on_ranks
def test_other_arrays_may_be_plain_or_divided_otherwise():
    def convert(call, way):
        x, arrays = arguments(call, way)
        others = {
            "target": tensor(call.arrays["target"]),
            "class_weight": call.arrays["class_weight"],
        }
        return x, arrays | others | {"mask": divided(call.arrays["mask"], (1, 0))}

    check(make(CE, SHAPE), BOTH, "numba", convert)


@on_ranks
def test_partial_strided_and_pending_tensors_are_read_rightly():
    from torch.distributed.tensor.placement_types import _StridedShard

    call = make(CE, (8, 8), full=False)
    expected, target = call.expected()[0], call.arrays["target"]
    parts = DTensor.from_local(tensor(call.x / 4), mesh(1), [Partial()])
    pending = parts.redistribute(mesh(1), [Shard(0)], async_op=True)
    whole_x = divided(call.x, (None, None))
    strided = [
        whole_x.redistribute(mesh(2), [_StridedShard(a, split_factor=2), Shard(a)]) for a in (0, 1)
    ]
    assert xploss.explain(call.function, pending, target).path == "numba"
    with xploss.engine("portable"):
        for x in (parts, pending, *strided):
            assert_close(whole(call.function(x, target)), expected)


@on_ranks
def test_weights_and_options_get_their_gradients():
    call = make("huber", SHAPE).given(delta=np.array(0.7))
    by = (0, "weight", "delta")
    _, expected = call.expected(lambda f: xploss.value_and_grad(f, by))
    x, arrays = arguments(call, BOTH)
    delta, weight = torch.tensor(0.7, requires_grad=True), arrays["weight"].requires_grad_()
    xploss.huber(x, **arrays, delta=delta).backward()
    for ours, theirs in zip([whole(a.grad) for a in (x, weight, delta)], expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("engine", ["auto", "portable"])
@on_ranks
def test_second_derivatives(engine):
    call = make(CE, (6, 8), full=False)

    def curvature(x, arrays, direction):
        (slope,) = torch.autograd.grad(call.run(x, arrays) ** 2, x, create_graph=True)
        return whole(torch.autograd.grad(slope, x, direction)[0])

    x, arrays = arguments(call, (1,))
    with xploss.engine(engine):
        found = curvature(x, arrays, x.detach())
    with xploss.engine("portable"):
        plain = tensor(call.x).requires_grad_()
        assert_close(found, curvature(plain, call.arrays, plain.detach()))
        diagonal = call.run(x, arrays, xploss.hessian_diagonal(call.function))
    assert_close(whole(diagonal), call.expected(xploss.hessian_diagonal))


@pytest.mark.exhaustive
@on_ranks
def test_16_bit_logits_checkpoints_and_the_hessian_on_kernels():
    call = make(CE, SHAPE)
    x, arrays = arguments(call, BOTH)
    diagonal = call.run(x.detach(), arrays, xploss.hessian_diagonal(call.function))
    assert_close(whole(diagonal), call.expected(xploss.hessian_diagonal))
    x = x.detach().bfloat16().requires_grad_()
    torch.utils.checkpoint.checkpoint(call.run, x, arrays, use_reentrant=False).backward()
    assert x.grad.dtype == torch.bfloat16
    np.testing.assert_allclose(whole(x.grad), call.expected()[1], rtol=2e-2, atol=1e-3)


@pytest.mark.exhaustive
@on_ranks
def test_torch_compile_needs_no_graph_break():
    call = make(CE, (6, 4, 8))
    x, arrays = arguments(call, BOTH)
    value = torch.compile(call.function, fullgraph=True, backend="aot_eager")(
        x, **arrays, **call.options
    )
    value.backward()
    for ours, theirs in zip([whole(value), whole(x.grad)], call.expected(), strict=True):
        assert_close(ours, theirs)


@on_ranks
def test_a_bad_label_is_nan_on_every_rank():
    call = make(CE, (8, 8), full=False)
    call.arrays["target"][0] = 8
    for way in (BATCH, (1,)):
        assert call.run(*arguments(call, way)).to_local().isnan()


@on_ranks
def test_the_report_and_the_divisor_are_global():
    call = make("r2", SHAPE)._replace(function=xploss.regression_report, options={})
    labels = make(CE, SHAPE)
    with xploss.engine("portable"):
        found = [whole(x) for x in call.run(*arguments(call, BOTH))]
        assert_close(np.array(found) / call.run(call.x, call.arrays), np.ones(7))
        total = xploss.total_weight(labels.function, **arguments(labels, BOTH)[1])
        assert_close(whole(total), xploss.total_weight(labels.function, **labels.arrays))


@sampled("engine", ["portable", "auto"], "portable")
@on_ranks
def test_a_tally_of_dtensors_is_global(engine):
    call = make("r2", SHAPE).given(multioutput="uniform_average")
    x, arrays = arguments(call, BATCH)
    with xploss.engine(engine):
        tally = xploss.tally(xploss.r2, x.detach(), **arrays)
        assert_close(whole((tally + tally).value()), call.expected()[0])


@on_ranks
def test_two_meshes_are_refused():
    x = np.zeros((4, 4))
    with pytest.raises(ValueError, match=r"mse: prediction is on .* but target is on"):
        xploss.mse(divided(x, BATCH), divided(x, (0, 1)))

"""Dask arrays and memory maps."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest

import xploss
from tests.support import oracle
from tests.support.cases import FULL, each
from tests.support.oracle import assert_close
from tests.tally.parts import named, offset, r2
from xploss._backends import blocks


@pytest.fixture
def da():
    dask = pytest.importorskip("dask")
    with dask.config.set(scheduler="synchronous"):
        yield pytest.importorskip("dask.array")


def chunked(da, case):
    """Each array is cut on every axis, the prediction in other places than the rest."""
    names = [name for name in case.keywords if name in case.definition.data or name == "mask"]
    case = case.changed(lambda x: da.from_array(x, 2), names)
    return case.changed(lambda x: da.asarray(x).rechunk((3, 1, 2)), [case.first])


@each(FULL)
def test_every_function_is_lazy_and_right_on_dask(da, case):
    lazy = chunked(da, case)

    found = lazy.function(lazy.x, **lazy.keywords)

    expected = oracle.value(case)
    assert (type(found), found.shape, found.dtype) == (da.Array, expected.shape, expected.dtype)
    assert_close(found.compute(), expected)


@each(named("huber", "softmax_cross_entropy"))
@pytest.mark.parametrize(
    "keywords",
    [
        {"reduction": "none"},
        {"axis": 1, "reduction": "sum"},
        {"axis": 0, "denominator": np.array(3.0)},
    ],
    ids=str,
)
def test_each_reduction_works_on_dask(da, case, keywords):
    lazy = chunked(da, case := case.given(**keywords))

    assert_close(lazy.function(lazy.x, **lazy.keywords).compute(), oracle.value(case))


def test_each_chunk_is_read_once_by_a_kernel(da, monkeypatch):
    from xploss._backends import kernels

    data, reads, runs, run = offset(1000), Counter(), [], kernels.linked
    monkeypatch.setattr(kernels, "linked", lambda *args: runs.append(1) or run(*args))

    def lazy(which):
        def read(block_id):
            reads[which, block_id] += 1
            return data[which].reshape(20, 50)[block_id]

        return da.map_blocks(read, chunks=((50,) * 20,), meta=np.float32([]))

    with xploss.engine("fused"):
        score = xploss.r2(lazy(0), target=lazy(1))
    assert not reads

    assert abs(score.compute() - r2(*data)) < 1e-6
    assert (len(reads), set(reads.values()), len(runs)) == (40, {1}, 20)


def test_a_tally_of_dask_arrays_is_lazy_and_merges_with_others(da):
    prediction, target = (x.reshape(-1, 2) for x in offset(200))
    first = xploss.tally(
        xploss.regression_report, da.from_array(prediction[:70], (9, 1)), target=target[:70]
    )

    report = (
        first + xploss.tally(xploss.regression_report, prediction[70:], target=target[70:])
    ).value()

    assert isinstance(report.r2, da.Array)
    assert_close(report.r2.compute(), r2(prediction, target).mean())
    assert xploss.Tally.from_arrays(first.to_arrays()).value().count == 140


def test_dask_input_that_cannot_be_scored_is_refused(da):
    x = da.from_array(np.array([1.0, 1, 1, -2]), 2)

    with pytest.raises(ValueError, match=r"^mse: prediction has chunks of unknown size"):
        xploss.mse(x[x > 0], x[x > 0])
    with pytest.raises(TypeError, match=r"^mse: target holds masked arrays"):
        xploss.mse(x, da.ma.masked_less(x, 0))
    with pytest.raises(ValueError, match=r"^msle: prediction\[1\] is -2.* its Dask chunk"):
        xploss.msle(x, np.ones(4)).compute()


def test_a_cluster_of_processes_scores_its_chunks(da):
    distributed = pytest.importorskip("distributed")

    @xploss.elementwise_loss
    def cubic(xp, prediction, target):
        return xp.abs(prediction - target) ** 3

    prediction, target = offset(1000)
    x, y = da.from_array(prediction, 70), da.from_array(target, 70)
    quiet = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", **quiet
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        found = client.gather(client.compute([xploss.r2(x, target=y), cubic(x, y)]))

    expected = r2(prediction, target), np.mean(np.abs(np.float64(prediction - target)) ** 3)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@each(named("huber", "softmax_cross_entropy", "r2", "dice", "generalized_dice"))
@pytest.mark.parametrize(("block", "order"), [(2, "C"), (13, "C"), (7, "F")])
def test_a_memory_map_is_scored_in_blocks(case, block, order, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", block)
    case = case.given(axis=0) if case.name == "huber" else case
    x = mapped(tmp_path / "x.npy", np.asarray(case.x, order=order))

    assert len(xploss.explain(case.function, x, **case.keywords).routes) > 2
    assert_close(case.function(x, **case.keywords), oracle.value(case))
    assert_close(xploss.tally(case.function, x, **case.keywords).value(), oracle.value(case))


def test_memory_stays_bounded_even_where_no_kernel_reads_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 1 << 14)
    data = offset(1 << 20)
    x, y = (
        mapped(tmp_path / f"{i}.npy", a.astype(a.dtype.newbyteorder())) for i, a in enumerate(data)
    )

    tracemalloc.start()
    try:
        found, (_, peak) = xploss.r2(x, target=y), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert abs(found - r2(*data)) < 1e-6
    assert peak < x.nbytes / 4

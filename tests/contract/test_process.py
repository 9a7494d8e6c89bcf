"""Importing, forking, and running with nowhere to write."""

import os

import pytest

from tests.support.process import run_python

HEAVY = '{"jax", "keras", "llvmlite", "numba", "torch", "triton"}'
LOADED = f"print(sorted({HEAVY} & sys.modules.keys()))"
ARRAYS = [
    pytest.param("numpy", marks=pytest.mark.numpy),
    pytest.param("torch", marks=pytest.mark.torch),
]


@pytest.mark.parity  # where there is something to load by mistake
def test_importing_xploss_loads_no_framework_and_no_compiler():
    assert run_python(f"import sys, xploss; {LOADED}") == "[]"


def test_a_score_of_a_short_numpy_array_loads_no_compiler():
    source = f"import sys, xploss; xploss.regression_report([4, 5, 6], target=[3, 5, 7]); {LOADED}"

    assert run_python(source) == "[]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.parametrize("library", ARRAYS)
def test_a_forked_child_runs_kernels_after_its_parent_has(library):
    source = """
        import multiprocessing, xploss, {library} as xp

        if xp.__name__ == "torch":
            xp.set_num_threads(2)
        prediction, target = xp.full((2**21,), 3.0), xp.ones(2**21)

        def run():
            with xploss.engine("fused"):
                path = xploss.explain(xploss.mse, prediction, target).path
                return path, float(xploss.mse(prediction, target))

        parent = run()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*parent, *pool.apply_async(run).get(timeout=120))
    """

    printed = run_python(source.format(library=library), NUMBA_NUM_THREADS=2)

    assert printed == "numba 4.0 numba 4.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.torch
def test_a_forked_child_does_not_wait_for_the_threads_of_its_parents_torch():
    source = """
        import multiprocessing, torch, xploss

        torch.set_num_threads(2)
        prediction, target = torch.full((2**21,), 3.0), torch.ones(2**21)

        def run():
            return float(xploss.mse(prediction, target))

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(run).get(timeout=120))
    """
    assert run_python(source) == "4.0"


FIRST_KERNEL = """
    import numpy as np, xploss

    both = xploss.value_and_grad(xploss.mse)
    arrays = np.array([3.0]), np.array([1.0])
    print(xploss.explain(both, *arrays).path, *both(*arrays))
"""


def test_kernels_run_when_the_home_folder_cannot_be_written(tmp_path):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"

    printed = run_python(FIRST_KERNEL, HOME=home, XDG_CACHE_HOME=home, XPLOSS_CACHE_DIR=None)

    assert printed == "numba 4.0 [4.]"


def test_a_later_process_reuses_the_cache_without_writing_to_it(tmp_path):
    def contents():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    first = run_python(FIRST_KERNEL, XPLOSS_CACHE_DIR=tmp_path)
    written = contents()

    assert run_python(FIRST_KERNEL, XPLOSS_CACHE_DIR=tmp_path) == first == "numba 4.0 [4.]"
    assert written
    assert contents() == written

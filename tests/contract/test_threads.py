"""The same input gives the same bits, however many threads share the work or call at once."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.support import oracle
from tests.support.backends import CUDA_FUSED, NUMPY_FUSED, NUMPY_PORTABLE, TORCH_FUSED, on
from tests.support.cases import PLAIN, each, leaders, make
from tests.support.process import run_python


def large(case):
    """A call with enough work for several threads, and with sums that depend on their order."""
    case = make(case.name, shape=(10007, 5, 11))
    noise = case.rng().uniform(0, 1 / 128, case.x.shape)
    return case.changed(lambda x: x + noise, [case.first])


def bits(backend, case):
    return [hashlib.sha256(a.tobytes()).hexdigest() for a in case.on(backend.value_and_grad)]


def numpy_bits():
    return [bits(NUMPY_FUSED, large(case)) for case in PLAIN]


@on(NUMPY_PORTABLE, NUMPY_FUSED, TORCH_FUSED, CUDA_FUSED)
@each(leaders(PLAIN))
def test_long_sums_lose_no_accuracy(backend, case):
    case = large(case)
    # With the samples contiguous, NumPy adds them pairwise.
    expected = oracle.value_and_grad(case.changed(np.asfortranarray))

    oracle.assert_all_close(case.on(backend.value_and_grad), expected)


def test_numpy_gives_the_same_bits_on_any_number_of_threads():
    source = "from tests.contract.test_threads import numpy_bits; print(numpy_bits())"

    assert run_python(source, NUMBA_NUM_THREADS=1) == run_python(source, NUMBA_NUM_THREADS=3)


@on(TORCH_FUSED)
@each(PLAIN)
def test_torch_gives_the_same_bits_on_any_number_of_threads(backend, case, request):
    import torch

    before, case, found = torch.get_num_threads(), large(case), []
    request.addfinalizer(lambda: torch.set_num_threads(before))

    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(bits(backend, case))

    assert found[0] == found[1]


@on(NUMPY_FUSED, TORCH_FUSED, CUDA_FUSED)
def test_calls_from_several_threads_do_not_disturb_each_other(backend):
    cases = [large(case) for case in leaders(PLAIN)]
    cases += [case.changed(np.flip, [case.first]) for case in cases]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: bits(backend, case), cases))

    assert together == [bits(backend, case) for case in cases]


def test_no_part_is_lost_or_done_twice_while_workers_come_and_go():
    source = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, xploss

        def calls(seed):
            rng, wrong = np.random.default_rng(seed), 0
            for size in rng.choice([70_001, 131_072, 400_003], 300):
                x = np.full(size, rng.integers(1, 9), np.float32)
                value, slope = xploss.value_and_grad(xploss.mae)(x, 0 * x, reduction="sum")
                wrong += value != x[0] * size or (slope != 1).any()
                time.sleep(rng.choice([0, 1e-4, 1e-3]))  # around the time when workers fall asleep
            return int(wrong)

        print(sum(ThreadPoolExecutor(3).map(calls, range(3))))
    """
    assert run_python(source, NUMBA_NUM_THREADS=5) == "0"

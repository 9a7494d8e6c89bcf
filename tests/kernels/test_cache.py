import numpy as np

import xploss
from tests.support.process import run_python
from xploss._kernels import cpu


def test_options_and_batch_sizes_compile_nothing():
    def step(rows, number):
        x, labels = np.ones((rows, 20), np.float32), np.zeros(rows, int)
        keywords = {"label_smoothing": number / 100, "ignore_index": number, "denominator": number}
        xploss.value_and_grad(xploss.huber)(x, 2 * x, delta=number, weight=1 / number)
        xploss.value_and_grad(xploss.softmax_cross_entropy)(x, labels, **keywords)

    step(64, 1)
    before = cpu._compiled.cache_info()
    for rows, number in [(1, 2), (3, 3), (1000, 50), (70_001, 7)]:
        step(rows, number)
    after = cpu._compiled.cache_info()
    assert after.hits > before.hits
    assert after.misses == before.misses


def test_a_second_process_loads_the_kernel_from_disk(tmp_path):
    program = """
        import sys, numpy as np, xploss
        value, _ = xploss.value_and_grad(xploss.mse)(np.full(4, 3.0), np.zeros(4))
        (module,) = (m for name, m in sys.modules.items() if name.startswith("xploss_kernel_"))
        print(value, sum(module.dispatcher.stats.cache_hits.values()))
    """
    assert run_python(program, XPLOSS_CACHE_DIR=tmp_path) == "9.0 0"
    assert run_python(program, XPLOSS_CACHE_DIR=tmp_path) == "9.0 1"

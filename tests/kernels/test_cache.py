import numpy as np

import xploss
from tests.support.process import run_python
from xploss._kernels.cpu import steps


def test_options_and_batch_sizes_compile_nothing():
    def step(rows, number):
        x, labels = np.ones((rows, 20), np.float32), np.zeros(rows, int)
        keywords = {"label_smoothing": number / 100, "ignore_index": number, "denominator": number}
        xploss.value_and_grad(xploss.huber)(x, 2 * x, delta=number, weight=1 / number)
        xploss.value_and_grad(xploss.softmax_cross_entropy)(x, labels, **keywords)

    xploss.mae(*np.ones((2, 70_001), np.float32))  # every loss shares the kernel that adds up parts
    step(64, 1)
    before = steps.compiled.cache_info()
    for rows, number in [(1, 2), (3, 3), (1000, 50), (70_001, 7)]:
        step(rows, number)
    after = steps.compiled.cache_info()
    assert after.hits > before.hits
    assert after.misses == before.misses


COUNTING = """
    import numpy as np, xploss
    from xploss._kernels.cpu import jit

    compiled, translate = [], jit.translate
    jit.translate = lambda module: compiled.append(module) or translate(module)
    value, _ = xploss.value_and_grad(xploss.mse)(np.full(4, 3.0), np.zeros(4))
    print(value, bool(compiled))
"""


def test_a_second_process_loads_the_kernel_from_disk(tmp_path):
    assert run_python(COUNTING, XPLOSS_CACHE_DIR=tmp_path) == "9.0 True"
    assert run_python(COUNTING, XPLOSS_CACHE_DIR=tmp_path) == "9.0 False"


def test_a_damaged_cache_is_compiled_again(tmp_path):
    run_python(COUNTING, XPLOSS_CACHE_DIR=tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:-100])

    assert run_python(COUNTING, XPLOSS_CACHE_DIR=tmp_path) == "9.0 True"
    assert run_python(COUNTING, XPLOSS_CACHE_DIR=tmp_path) == "9.0 False"

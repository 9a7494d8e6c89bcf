"""`regression_report`."""

import numpy as np
import pytest

import xploss
from tests.support.backends import JAX_JIT, LIBRARIES, NUMPY_FUSED, TORCH_FUSED, on
from tests.support.oracle import assert_all_close

PREDICTION, TARGET = np.array([4.0, 5, 6]), np.array([3.0, 5, 7])
EXPECTED = [(2 / 3) ** 0.5, 0.75, 2 / 3, 2 / 3, 2, 8]
everywhere = on(*LIBRARIES, NUMPY_FUSED, TORCH_FUSED, JAX_JIT)


def report(backend, prediction, **keywords):
    return backend.run(backend.call, xploss.regression_report, prediction, keywords)


@everywhere
def test_it_gathers_every_score_and_the_count(backend):
    *scores, count = report(backend, PREDICTION, target=TARGET)

    assert_all_close(scores, EXPECTED)
    assert (count, count.dtype.kind) == (3, "i")


@on(*LIBRARIES)
def test_weights_reach_every_score_and_only_the_mask_changes_the_count(backend):
    prediction, target = np.append(PREDICTION, np.nan), np.append(TARGET, np.inf)
    weight, mask = np.array([1.0, 2, 1, 5]), np.array([True, True, True, False])

    *scores, count = report(backend, prediction, target=target, weight=weight, mask=mask)

    assert_all_close(scores, [0.5**0.5, 0.75, 0.5, 0.5, 2, 8])
    assert count == 3


@on(*LIBRARIES)
def test_every_score_has_the_precision_of_the_prediction(backend):
    *scores, _ = report(backend, PREDICTION.astype(np.float32), target=TARGET.astype(np.int32))

    assert {score.dtype.name for score in scores} == {"float32"}


@on(*LIBRARIES)
def test_it_prints_as_a_table(backend):
    found = xploss.regression_report(backend.array(PREDICTION), target=backend.array(TARGET))

    assert str(found).splitlines() == [
        "RMSE      0.816497",
        "R²            0.75",
        "MSE       0.666667",
        "MAE       0.666667",
        "SSE              2",
        "SST              8",
        "count            3",
    ]


def test_its_errors_carry_its_own_name():
    with pytest.raises(ValueError, match=r"^regression_report: prediction has shape \(3, 1\)"):
        xploss.regression_report(PREDICTION[:, None], target=TARGET)

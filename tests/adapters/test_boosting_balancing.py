"""LightGBM's names for `is_unbalance`, which only its built-in objectives read."""

import numpy as np
import pytest

import xploss

pytestmark = pytest.mark.parity


@pytest.mark.parametrize("name", ["is_unbalance", "unbalance", "unbalanced_sets"])
def test_each_name_for_balancing_is_refused(name):
    import lightgbm

    from xploss.boosting.lightgbm import train

    params = {"objective": xploss.sigmoid_focal, "num_threads": 1, "verbose": -1}
    data = lightgbm.Dataset(np.arange(80.0)[:, None], np.arange(80) >= 50)
    with pytest.raises(ValueError, match=f"{name} is True"):
        train(params | {name: True}, data, 1)
    assert train(params | {name: False}, data, 1).num_trees() == 1

"""What the pictures hold, read back from their artists."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xploss

pytestmark = pytest.mark.parity

X, PREDICTION, TARGET = [2.0, 0.0, 1.0], [6.0, 4.0, 5.0], [9.0, 3.0, 5.0]


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.fixture
def plot(pyplot):
    from xploss import plot

    return plot


def artist(ax, label):
    (found,) = (child for child in ax.get_children() if child.get_label() == label)
    return found


def dots(ax):
    (line,) = (line for line in ax.lines if line.get_marker() == "o")
    return line.get_xydata()


def corners(ax):
    return np.array([path.vertices[:4] for path in artist(ax, "squared error").get_paths()])


def converter(kind):
    if kind.startswith("torch"):
        import torch

        return partial(torch.tensor, dtype=getattr(torch, kind[6:]), requires_grad=True)
    if kind == "jax bfloat16":
        import jax.numpy as jnp

        return partial(jnp.asarray, dtype=jnp.bfloat16)
    if kind == "pandas":
        import pandas as pd

        return partial(pd.Series, index=[7, 5, 6])
    if kind == "dask":
        import dask.array

        return dask.array.asarray
    if kind == "column":
        return lambda values: np.array(values)[:, None]
    return list if kind == "list" else partial(np.array, dtype=kind)


KINDS = ["list", "uint8", "column", "pandas", "dask"]
KINDS += ["torch float32", "torch bfloat16", "jax bfloat16"]


@pytest.mark.parametrize("kind", KINDS)
def test_any_librarys_arrays_draw_the_same(plot, kind):
    x, prediction, target = map(converter(kind), (X, PREDICTION, TARGET))

    squares = plot.squares(x, prediction, target=target)
    residuals = plot.residuals(prediction, target=target)
    losses, _ = plot.losses(xploss.mse, prediction=x)

    assert squares.get_title() == "SSE = 10    MSE = 3.333"
    assert_array_equal(dots(squares), [[0, 3], [1, 5], [2, 9]])
    assert_array_equal(artist(squares, "prediction").get_xydata(), [[0, 4], [1, 5], [2, 6]])
    assert residuals.get_title() == "RMSE = 1.826    R² = 0.4643"  # √(10/3) and 1 - 10/(56/3)
    assert_array_equal(dots(residuals), [[6, 3], [4, -1], [5, 0]])
    assert_array_equal(artist(losses, "mse").get_xydata(), [[0, 0], [1, 1], [2, 4]])


def test_losses_stand_beside_their_slopes(plot):
    import torch

    huber = partial(xploss.huber, delta=torch.tensor(2.0, requires_grad=True))
    values, slopes = plot.losses(huber, {"L1": xploss.mae}, prediction=[-2, 1, 2], target=1)

    assert [text.get_text() for text in values.get_legend().texts] == ["huber(delta=2.0)", "L1"]
    assert_allclose(artist(values, "huber(delta=2.0)").get_ydata(), [4, 0, 0.5])
    assert_allclose(artist(slopes, "huber(delta=2.0)").get_ydata(), [-2, 0, 1])
    assert_allclose(artist(values, "L1").get_ydata(), [3, 0, 1])
    assert_allclose(artist(slopes, "L1").get_ydata(), [-1, 0, 1])


def test_the_default_range_keeps_inside_every_domain(plot):
    values, slopes = plot.losses(xploss.mse, xploss.binary_cross_entropy, target=1)

    p, loss = artist(values, "binary_cross_entropy").get_data()
    assert 0 < p[0] < 0.1 < 0.9 < p[-1] < 1
    assert_allclose(loss, -np.log(p))
    assert_allclose(artist(slopes, "binary_cross_entropy").get_ydata(), -1 / p)


@pytest.mark.parametrize(("unit", "size"), [(1e-6, (9, 3)), (1.0, (5, 4)), (1e6, (3, 8))])
def test_squares_are_square_on_the_page_and_add_up_to_sse(plot, pyplot, unit, size):
    x, prediction, target = np.random.default_rng(0).normal(size=(3, 12))
    figure, ax = pyplot.subplots(figsize=size)

    assert plot.squares(unit * x, prediction, target=target, ax=ax) is ax
    figure.draw_without_rendering()

    pixels = ax.transData.transform(corners(ax).reshape(-1, 2))
    width, height = np.ptp(pixels.reshape(-1, 4, 2), axis=1).T
    assert_allclose(width, height)
    assert ax.bbox.count_contains(pixels) == len(pixels)
    assert_allclose(
        np.sum(np.ptp(corners(ax)[..., 1], axis=1) ** 2), sum((target - prediction) ** 2)
    )


def test_squares_lie_away_from_the_line(plot):
    rising = corners(plot.squares([0, 1], [0, 1], target=[1, 0]))
    falling = corners(plot.squares([0, 1], [1, 0], target=[2, -1]))

    assert_array_equal(np.sign(rising[:, 2, 0] - rising[:, 0, 0]), [-1, 1])
    assert_array_equal(np.sign(falling[:, 2, 0] - falling[:, 0, 0]), [1, -1])


def test_residuals_are_drawn_unweighted_over_the_weighted_rmse(plot):
    ax = plot.residuals(PREDICTION, target=TARGET, x=X, weight=[1, 3, 0])

    assert ax.get_title() == "RMSE = 1.732    R² = 0.5556"  # √(12/4) and 1 - 12/27
    assert_array_equal(dots(ax), [[2, 3], [0, -1], [1, 0]])
    assert_allclose(artist(ax, "±RMSE").get_bbox().intervaly, [-(3**0.5), 3**0.5])


def test_masked_samples_are_neither_drawn_nor_scored(plot):
    given = {"target": [*TARGET, np.nan], "mask": [True, True, True, False]}
    squares = plot.squares([*X, np.inf], [*PREDICTION, 1e9], **given)
    residuals = plot.residuals([*PREDICTION, 1e9], **given)

    assert (squares.get_title(), len(corners(squares))) == ("SSE = 10    MSE = 3.333", 3)
    assert (residuals.get_title(), len(dots(residuals))) == ("RMSE = 1.826    R² = 0.4643", 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [[1.0], [2.0, 2.0], [1.0, 2.0]])
def test_a_perfect_fit_of_few_samples_is_drawn_on_the_given_axes(plot, pyplot, data):
    figure, axes = pyplot.subplots(1, 4)

    plot.losses(xploss.mse, prediction=data, ax=axes[:2])
    plot.squares(data, data, target=data, ax=axes[2])
    plot.residuals(data, target=data, ax=axes[3])
    figure.draw_without_rendering()

    assert [ax.get_title()[:8] for ax in axes] == ["Loss", "Slope", "SSE = 0 ", "RMSE = 0"]
    assert pyplot.get_fignums() == [figure.number]


ONES = np.ones((3, 2))
MISTAKES = {
    "plot.losses: got no loss": lambda plot: plot.losses(),
    "plot.losses: 'mse' is not": lambda plot: plot.losses("mse"),
    "plot.losses: ax holds 1": lambda plot: plot.losses(xploss.mse, ax=object()),
    "plot.losses: target has shape": lambda plot: plot.losses(xploss.mse, target=TARGET),
    "plot.losses: sse is not": lambda plot: plot.losses(xploss.sse),
    "plot.losses: cosine_distance is not": lambda plot: plot.losses(xploss.cosine_distance),
    "plot.squares: x has shape": lambda plot: plot.squares(X[:2], X, target=X),
    "plot.squares: x has dtype": lambda plot: plot.squares(list("abc"), X, target=X),
    "Pass one column": lambda plot: plot.squares(ONES, ONES, target=ONES),
    "plot.residuals: prediction has shape": lambda plot: plot.residuals(ONES[:, :1], target=X),
    "plot.residuals: mask has shape": lambda plot: plot.residuals(X, target=X, mask=[True] * 2),
    "plot.residuals: target holds NaN": lambda plot: plot.residuals([1], target=[np.nan]),
    "nothing to draw": lambda plot: plot.residuals([], target=[]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_a_figure_opens(plot, pyplot, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message](plot)

    assert pyplot.get_fignums() == []


def test_a_users_loss_is_drawn_inside_its_domain(plot):
    @xploss.elementwise_loss(domains={"prediction": (-1, np.inf)})
    def cauchy(xp, prediction, target):
        return xp.log1p((prediction - target) ** 2)

    values, slopes = plot.losses(cauchy)

    error, loss = artist(values, "cauchy").get_data()
    assert -1 < error[0] < 0
    assert_allclose(loss, np.log1p(error**2))
    assert_allclose(artist(slopes, "cauchy").get_ydata(), 2 * error / (1 + error**2))

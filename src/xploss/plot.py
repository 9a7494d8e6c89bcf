"""Pictures of losses and of a fit's errors. Needs matplotlib, which is the extra ``plot``.

Each function takes any library's arrays, on any device, draws on `ax` or on a new figure, and
returns what it drew on. None of them shows or saves the figure.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from xploss._core.engine import engine
from xploss._core.types import Array, Selection
from xploss._patterns import Elementwise, shapes
from xploss._tools import value_and_grad
from xploss.losses._regression import mse
from xploss.scores._errors import residual, rmse, sse
from xploss.scores._variance import r2

__all__ = ["losses", "residuals", "squares"]

Loss: TypeAlias = Callable[..., Array]

# Colours of the current style's cycle, so that a user's style applies.
_DATA, _ERROR = "C0", "C1"
_DASHES = ("-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)))
"""Losses often coincide over a range. Dashes let one show through another."""


def losses(
    *functions: Loss | Mapping[str, Loss],
    prediction: Array | None = None,
    target: Array = 0.0,
    ax: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes]:
    """Draw element-wise losses against the prediction, and their slopes beside them.

    Parameters
    ----------
    *functions
        Losses, built in or your own. Give options with `functools.partial`, and labels with a
        dict, as in ``{"robust": partial(xploss.huber, delta=0.5)}``.
    prediction
        Where to evaluate them. The default is within 3 of the target, where they are defined.
    target
        One number.
    ax
        Two axes: one for the losses, and one for the slopes.
    """
    curves: list[tuple[str, Loss]] = []
    for given in functions:
        curves += given.items() if isinstance(given, Mapping) else [(_label(given), given)]
    if not curves:
        raise TypeError(
            "plot.losses: got no loss. Pass some, as in losses(xploss.mse, xploss.mae)."
        )
    definitions = [_definition(loss) for _, loss in curves]
    if ax is not None and np.shape(ax) != (2,):
        raise TypeError(
            f"plot.losses: ax holds {np.size(ax)} axes, but losses and slopes need one each. "
            "Pass two, as from pyplot.subplots(1, 2)."
        )
    target = _host(target)
    if target.size != 1:
        raise ValueError(f"plot.losses: target has shape {target.shape}. Pass one number.")
    target = float(target.item())
    grid = _around(target, definitions) if prediction is None else _host(prediction)
    grid = np.sort(grid, axis=None).astype(float)
    results = [(label, *_curve(loss, grid, target)) for label, loss in curves]

    left, right = _new(2) if ax is None else ax
    for (label, value, slope), dashes in zip(results, cycle(_DASHES)):
        left.plot(grid, value, label=label, linewidth=2, linestyle=dashes)
        right.plot(grid, slope, label=label, linewidth=2, linestyle=dashes)
    for panel, title in ((left, "Loss"), (right, "Slope")):
        _rule(panel)
        _finish(panel, title=title, xlabel=f"prediction, for a target of {target:g}")
    left.legend(frameon=False, handlelength=2.6)
    return left, right


def squares(
    x: Array, prediction: Array, *, target: Array, mask: Array | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each squared error as a square on the fitted line, with SSE and MSE as the title.

    A square's side is its residual, so SSE is the total area and MSE the mean area, both in the
    target's units squared. The axes' aspect is fixed to keep them square, whatever the unit of `x`.

    Parameters
    ----------
    x, prediction, target
        One number for each sample. The line joins the predictions in the order of `x`.
    mask
        Keeps the samples where it is true.
    """
    data, keep = _samples("squares", mask, x=x, prediction=prediction, target=target)
    if keep.squeeze().ndim > 1:
        raise ValueError(
            f"plot.squares: target has shape {keep.shape}, but a line has one number for each "
            "sample. Pass one column of each array, as in target[:, 0]."
        )
    order = np.argsort(data["x"][keep], kind="stable")
    x, prediction, target = (data[name][keep][order] for name in ("x", "prediction", "target"))
    error = residual(prediction, target=target)
    # The aspect ignores the prediction, so that two fits to the same data can be compared.
    aspect = 0.75 * (np.ptp(x) or 1.0) / (np.ptp(target) or np.abs(error).max() or 1.0)
    line = np.pad(prediction, 1, mode="edge")
    far = x + aspect * np.where(line[2:] >= line[:-2], -error, error)  # away from the line
    corners = np.transpose([[x, x, far, far], [prediction, target, target, prediction]])

    ax = _new(1) if ax is None else ax
    shade = min(0.22, 2 / np.sqrt(x.size))
    style = {"facecolor": to_rgba(_ERROR, shade), "edgecolor": to_rgba(_ERROR, 3 * shade)}
    ax.plot(x, target, "o", color=_DATA, markersize=_dot(x.size), zorder=3, label="target")
    ax.plot(x, prediction, color=_ink(), linewidth=1.5, zorder=3, label="prediction")
    ax.vlines(x, prediction, target, color=_DATA, linewidth=_dot(x.size) / 4, label="residual")
    ax.add_collection(PolyCollection(corners, label="squared error", linewidth=0.8, **style))
    ax.autoscale_view()
    title = f"SSE = {sse(prediction, target):.4g}    MSE = {mse(prediction, target):.4g}"
    _finish(ax, title=title, aspect=aspect)
    ax.legend(edgecolor="none")
    return ax


def residuals(
    prediction: Array,
    *,
    target: Array,
    x: Array | None = None,
    weight: Array | None = None,
    mask: Array | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw ``target - prediction`` over a band of ±RMSE, with RMSE and R² as the title.

    Parameters
    ----------
    prediction, target
        As for `xploss.r2`. Several columns share the one picture.
    x
        What to draw the residuals against. The default is the prediction.
    weight
        Weighs the scores. The residuals are drawn unweighted.
    mask
        Keeps the entries where it is true.
    """
    data, keep = _samples("residuals", mask, x=x, prediction=prediction, target=target)
    prediction, target = data["prediction"], data["target"]
    selection: Selection = {"weight": None if weight is None else _host(weight), "mask": keep}
    size = rmse(prediction, target, **selection)
    explained = r2(prediction, target=target, **selection)
    across = data["prediction" if x is None else "x"][keep]
    error = residual(prediction[keep], target=target[keep])

    ax = _new(1) if ax is None else ax
    _rule(ax)
    few = error.size <= 100
    if few:
        ax.vlines(across, 0, error, color=_DATA, linewidth=_dot(error.size) / 4)
    dots = {"markersize": _dot(error.size), "markeredgewidth": 0, "alpha": 1 if few else 0.5}
    ax.plot(across, error, "o", color=_DATA, rasterized=not few, **dots)
    style = {"facecolor": to_rgba(_ERROR, 0.14), "edgecolor": _ERROR, "linewidth": 0.8}
    band = ax.axhspan(-size, size, label="±RMSE", zorder=0 if few else 3, **style)
    reach = 1.3 * max(np.abs(error).max(), size) or 1.0  # with room for the legend
    _finish(
        ax,
        title=f"RMSE = {size:.4g}    R² = {explained:.4g}",
        xlabel="prediction" if x is None else "",
        ylabel="residual",
        ylim=(-reach, reach),
    )
    ax.legend(handles=[band], frameon=False, loc="upper right", borderaxespad=0)
    return ax


def _host(array: Array) -> Array:
    """As NumPy's. A list carries any dtype off any device, and out of autograd."""
    return np.asarray(array.tolist() if hasattr(array, "tolist") else array)


def _samples(name: str, mask: Array | None, **given: Array) -> tuple[dict[str, Array], Array]:
    """The arrays that were given, as float64 in the target's shape, and the entries to draw."""
    name = f"plot.{name}"
    data = {k: _host(v) for k, v in given.items() if v is not None or k != "x"}
    shape = data["target"].shape
    shapes.same_shape(name, data["prediction"].shape, shape)
    if "x" in data:
        if data["x"].squeeze().shape != data["target"].squeeze().shape:
            raise ValueError(
                f"{name}: x has shape {data['x'].shape} but target has shape {shape}. "
                "Pass one x for each target."
            )
        data["x"] = data["x"].reshape(shape)
    keep = _host(True if mask is None else mask)
    shapes.per_entry(name, "mask", keep.shape, shape)
    keep = np.broadcast_to(keep != 0, shape)
    if not keep.any():
        raise ValueError(f"{name}: there is nothing to draw. Pass, and keep, at least one sample.")
    for argument, array in data.items():
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name}: {argument} has dtype {array.dtype}. Pass real numbers.")
        if not np.isfinite(array[keep]).all():
            raise ValueError(
                f"{name}: {argument} holds NaN or infinity, which cannot be drawn. "
                f"Drop those entries with mask=isfinite({argument})."
            )
    return {argument: array.astype(float) for argument, array in data.items()}, keep


def _label(loss: Any) -> str:
    if not isinstance(loss, partial):
        return getattr(loss, "__name__", repr(loss))
    options = (f"{name}={_host(value)}" for name, value in loss.keywords.items())
    return f"{_label(loss.func)}({', '.join(options)})"


def _definition(loss: Loss) -> Elementwise:
    definition = getattr(getattr(loss, "func", loss), "definition", None)
    if not isinstance(definition, Elementwise) or "reduction" not in definition.keywords:
        raise TypeError(
            f"plot.losses: {_label(loss)} is not an element-wise loss, so it has no curve. "
            "Pass one such as xploss.huber, a partial of one, or your own from elementwise_loss."
        )
    return definition


def _around(target: float, definitions: Sequence[Elementwise]) -> Array:
    """Predictions near `target`. They stop short of a domain's edge, where a loss may diverge."""
    low, high = target - 3, target + 3
    for definition in definitions:
        if domain := definition.domains.get("prediction"):
            gap = 0.04 * min(domain.high - domain.low, 5)
            low, high = max(low, domain.low + gap), min(high, domain.high - gap)
    return np.linspace(low, high, 601)


def _curve(loss: Loss, grid: Array, target: float) -> tuple[Array, Array]:
    with engine("portable"):  # too few points to be worth compiling a kernel
        value, slope = value_and_grad(loss)(grid, np.full_like(grid, target), reduction="none")
    return _host(value), _host(slope)


def _new(count: int) -> Any:
    size = (5.5, 4.0) if count == 1 else (9.0, 3.6)
    figure = pyplot.figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.12)
    return figure.subplots(1, count)


def _dot(count: int) -> float:
    """A marker's size in points, which shrinks in a crowd."""
    return float(np.clip(60 / np.sqrt(count), 1.5, 6))


def _ink() -> Any:
    return pyplot.rcParams["text.color"]


def _rule(ax: Axes) -> None:
    ax.axhline(0, color=_ink(), linewidth=0.8, alpha=0.4, zorder=1)


def _finish(ax: Axes, **properties: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**properties)

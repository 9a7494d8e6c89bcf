"""Chart float32 errors against mpmath, beside a peer's, where a plain formula cancels."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optax
import torch
from matplotlib.figure import Figure
from mpmath import mp, mpf
from sklearn import metrics
from torch.nn import functional as F

import xploss
from benchmarks import report

_EPS = float(np.finfo(np.float32).eps)


class Panel(NamedTuple):
    """Each function maps one float32 number, the point on the x axis, to a loss."""

    label: str
    points: Any
    exact: Callable[[Any], Any]
    ours: Callable[[Any], Any]
    peer_name: str
    peer: Callable[[Any], Any]


def _one(x: float) -> Any:
    return np.float32([x])


def _near(x: Any) -> Any:
    return _one(1e4) + _one(x)


def _negative_binomial(y: Any) -> Any:
    r = mpf(4)
    ways = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
    return r * mp.log(1 + y / r) + y * mp.log(1 + r / y) - ways


def _torch_negative_binomial(y: Any) -> Any:
    count = torch.tensor(y)
    return -torch.distributions.NegativeBinomial(4.0, logits=(count / 4).log()).log_prob(count)


PANELS = {
    "log_cosh": Panel(
        "error",
        np.geomspace(1e-6, 10, 120),
        lambda x: mp.log(mp.cosh(x)),
        lambda x: xploss.log_cosh(_one(x), _one(0)),
        "optax",
        lambda x: optax.log_cosh(_one(x))[0],
    ),
    "sigmoid_cross_entropy": Panel(
        "minus the logit, for a target of 0",
        np.geomspace(0.5, 60, 120),
        lambda x: mp.log1p(mp.exp(-x)),
        lambda x: xploss.sigmoid_cross_entropy(_one(-x), _one(0)),
        "torch",
        lambda x: F.binary_cross_entropy_with_logits(torch.tensor(-x), torch.tensor(0.0)),
    ),
    "softmax_cross_entropy": Panel(
        "the right class's lead",
        np.geomspace(0.5, 60, 120),
        lambda x: mp.log1p(mp.exp(-x)),
        lambda x: xploss.softmax_cross_entropy(np.float32([x, 0]), 0),
        "torch",
        lambda x: F.cross_entropy(torch.tensor([x, 0.0]), torch.tensor(0)),
    ),
    "msle": Panel(
        "error, at a target of 10,000",
        np.unique(np.geomspace(1, 1e4, 120).round()),
        lambda x: mp.log((10_001 + x) / 10_001) ** 2,
        lambda x: xploss.msle(_near(x), _one(1e4)),
        "scikit-learn",
        lambda x: metrics.mean_squared_log_error(_one(1e4), _near(x)),
    ),
    "tweedie_deviance, power=1": Panel(
        "error, at a target of 10,000",
        np.unique(np.geomspace(1, 1e4, 120).round()),
        lambda x: 2 * (x - 10_000 * mp.log(1 + x / 10_000)),
        lambda x: xploss.tweedie_deviance(_near(x), _one(1e4), power=1),
        "scikit-learn",
        lambda x: metrics.mean_poisson_deviance(_one(1e4), _near(x)),
    ),
    "negative_binomial_nll": Panel(
        "count and mean, at a dispersion of 0.25",
        np.unique(np.geomspace(1, 1e7, 120).round()),
        _negative_binomial,
        lambda x: xploss.negative_binomial_nll(_one(x), _one(x), dispersion=0.25),
        "torch.distributions",
        _torch_negative_binomial,
    ),
}


@mp.workdps(80)
def errors(panel: Panel) -> dict[str, list[float]]:
    """Relative errors at each point, in float32 epsilons."""
    points = panel.points.astype(np.float32)
    exact = [panel.exact(mpf(float(x))) for x in points]
    with xploss.engine("fused"):
        return {
            name: [
                float(abs(float(f(x)) / y - 1)) / _EPS for x, y in zip(points, exact, strict=True)
            ]
            for name, f in (("xploss", panel.ours), (panel.peer_name, panel.peer))
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    out = parser.parse_args().out
    figure, worst = Figure(figsize=(10, 6), layout="constrained"), {}
    for axes, (title, panel) in zip(
        figure.subplots(2, 3, sharey=True).flat, PANELS.items(), strict=True
    ):
        found = errors(panel)
        for (name, values), colour in zip(found.items(), ("#0072B2", "#D55E00"), strict=True):
            axes.loglog(panel.points, np.maximum(values, 0.1), ".", color=colour, label=name)
        axes.set(title=title, xlabel=panel.label)
        axes.legend(loc="upper center", fontsize=8, ncols=2, frameon=False)
        axes.set_ylim(0.05, 1e9)
        worst[title] = {name: max(values) for name, values in found.items()}
        print(title, {name: f"{error:.3g}" for name, error in worst[title].items()})
    figure.supylabel("relative error, in float32 epsilons", fontsize=10)
    figure.savefig(out / "accuracy.png", dpi=100)
    record = {"versions": report.versions(), "worst_epsilons": worst}
    (out / "accuracy.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Trains two small models with xploss on each installed backend: ``python -m xploss.demo``.

Every backend runs the same descent on the same data, and differs only in how it gets a
gradient. The exit status is 1 if they disagree.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, TypeAlias

import numpy as np

import xploss
from xploss._core.types import Array

Function: TypeAlias = Callable[..., Array]

GRADIENT_TOLERANCE = 1e-4
"""The largest gap between two backends' float32 gradients, relative to their norm."""
SCORE_TOLERANCE = 0.01
"""The same for the trained models' scores. It lets a few borderline digits change sides."""


class Task(NamedTuple):
    """A linear model, ``features @ weights``, and how to train it."""

    loss: Function
    features: Array
    target: Array
    shape: tuple[int, ...]
    rate: float
    steps: int


class Trainer(NamedTuple):
    array: Function
    """Converts a NumPy array."""
    gradient: Function
    """Takes the loss, weights, features and target, and differentiates by the weights."""


class Result(NamedTuple):
    rmse: float
    r2: float
    accuracy: float
    gradients: list[Array]
    """Of each task, at weights that every backend shares."""
    path: str


def _numpy() -> Trainer:
    def gradient(loss: Function, weights: Array, features: Array, target: Array) -> Array:
        _, slope = xploss.value_and_grad(loss)(features @ weights, target)
        return features.T @ slope

    return Trainer(np.asarray, gradient)


def _torch() -> Trainer:
    import torch

    def gradient(loss: Function, weights: Array, features: Array, target: Array) -> Array:
        weights = weights.detach().requires_grad_()
        loss(features @ weights, target).backward()
        return weights.grad

    return Trainer(torch.tensor, gradient)


def _jax() -> Trainer:
    import jax

    def objective(loss: Function, weights: Array, features: Array, target: Array) -> Array:
        return loss(features @ weights, target)

    # On a GPU the products would otherwise round their operands to 10 bits.
    precise = jax.default_matmul_precision("highest")(objective)
    return Trainer(jax.numpy.asarray, jax.jit(jax.grad(precise, argnums=1), static_argnums=0))


TRAINERS = {"numpy": _numpy, "torch": _torch, "jax": _jax}


def _with_intercept(features: Array) -> Array:
    return np.column_stack([features, np.ones(len(features))]).astype(np.float32)


def load() -> tuple[Task, Task, Task]:
    """The line, the classifier, and the classifier on the fifth of the digits held out."""
    from sklearn.datasets import load_diabetes, load_digits

    x, y = load_diabetes(return_X_y=True)
    x = _with_intercept((x - x.mean(axis=0)) / x.std(axis=0))
    line = Task(xploss.mse, x, y.astype(np.float32), (x.shape[1],), rate=0.2, steps=300)

    x, y = load_digits(return_X_y=True)
    x, held = _with_intercept(x / 16 - 0.5), np.arange(len(y)) % 5 == 0
    shape = (x.shape[1], 10)
    digits = Task(xploss.softmax_cross_entropy, x[~held], y[~held], shape, rate=0.5, steps=300)
    return line, digits, digits._replace(features=x[held], target=y[held])


def fit(trainer: Trainer, task: Task) -> Array:
    """The weights after gradient descent with momentum, from zero."""
    features, target = trainer.array(task.features), trainer.array(task.target)
    weights = velocity = trainer.array(np.zeros(task.shape, np.float32))
    # These products are too small to share, and on a busy machine threads slow them tenfold.
    with import_module("threadpoolctl").threadpool_limits(1):  # comes with scikit-learn
        for _ in range(task.steps):
            velocity = 0.9 * velocity + trainer.gradient(task.loss, weights, features, target)
            weights = weights - task.rate * velocity
    return weights


def run(trainer: Trainer, line: Task, digits: Task, held_out: Task) -> Result:
    gradients = []

    def probe() -> None:
        for task in (line, digits):
            weights = np.random.default_rng(0).standard_normal(task.shape, np.float32)
            arrays = map(trainer.array, (weights, task.features, task.target))
            gradients.append(np.asarray(trainer.gradient(task.loss, *arrays)))

    path = xploss.explain(probe).path  # first, because JAX runs Python only while it traces
    prediction = trainer.array(line.features) @ fit(trainer, line)
    logits = trainer.array(held_out.features) @ fit(trainer, digits)
    return Result(
        rmse=float(xploss.rmse(prediction, line.target)),
        r2=float(xploss.r2(prediction, target=line.target)),
        accuracy=float(np.mean(np.asarray(logits).argmax(axis=1) == held_out.target)),
        gradients=gradients,
        path=path,
    )


def compare(result: Result, reference: Result) -> tuple[float, bool]:
    """The largest relative gap between the gradients, and whether the two agree overall."""
    pairs = zip(result.gradients, reference.gradients, strict=True)
    gap = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
    scores = np.allclose(result[:3], reference[:3], rtol=SCORE_TOLERANCE, atol=0)
    return gap, gap <= GRADIENT_TOLERANCE and scores


def main() -> int:
    if not find_spec("sklearn"):
        print("The demo's data comes with scikit-learn: pip install scikit-learn", file=sys.stderr)
        return 2
    line, digits, held_out = load()
    print(
        f"RMSE and R²: a line fitted to {len(line.target)} diabetes patients with mse.\n"
        f"Accuracy: a classifier trained on {len(digits.target):,} digits with "
        f"softmax_cross_entropy, on {len(held_out.target)} others.\n"
        "Gradient gap: the relative distance from NumPy's gradients, at the same weights.\n"
    )
    row = "{:9}{:>8}{:>8}{:>10}{:>14}  {}".format
    print(row("backend", "RMSE", "R²", "accuracy", "gradient gap", "path"), flush=True)

    results: dict[str, Result] = {}
    dissenters = []
    for name, trainer in TRAINERS.items():
        if not find_spec(name):
            print(f"{name:9}not installed. To add it: pip install {name}")
            continue
        result = results[name] = run(trainer(), line, digits, held_out)
        gap, agrees = compare(result, results["numpy"])
        if not agrees:
            dissenters.append(name)
        scores = f"{result.rmse:.3f}", f"{result.r2:.4f}", f"{result.accuracy:.1%}"
        print(row(name, *scores, "-" if name == "numpy" else f"{gap:.1e}", result.path), flush=True)

    if dissenters:
        print(f"\nThe backends disagree: see {' and '.join(dissenters)}.", file=sys.stderr)
        return 1
    print(
        "\nThe backends agree." if len(results) > 1 else "\nThere is no other backend to compare."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())

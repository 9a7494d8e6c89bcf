"""Random inputs for any loss or score on a pattern, from its definition."""

import inspect
import math
from typing import Any

import torch

import xploss
from benchmarks.peers import peers_of
from benchmarks.plan import IGNORED, LINEAR, Work
from xploss._core.domains import ANYTHING, Domain
from xploss._core.registry import REGISTRY
from xploss._patterns.pattern import Pattern

NAMES = [name for name, entry in REGISTRY.items() if isinstance(entry.definition, Pattern)]
"""The others have benchmarks of their own."""


@xploss.elementwise_loss
def cauchy(xp: Any, prediction: Any, target: Any, scale: Any = 1.0) -> Any:
    """Stands for a user's own loss."""
    return xp.log1p(((prediction - target) / scale) ** 2)


FUNCTIONS = {name: entry.function for name, entry in REGISTRY.items()} | {"cauchy": cauchy}
_MARGIN = 0.02
"""Keeps samples off the edges of a domain, where the peers clip."""


def has_rows(loss: str) -> bool:
    """Whether the loss consumes an axis of classes or features."""
    return loss == LINEAR or FUNCTIONS[loss].definition.row_keyword is not None


def is_loss(loss: str) -> bool:
    return "reduction" in FUNCTIONS[loss].definition.keywords


def names(work: Work) -> list[str]:
    """The keywords of the arrays that `draw` returns."""
    parameters = inspect.signature(FUNCTIONS[work.loss]).parameters
    data = [name for name in ("hidden", "projection", "prediction", "target") if name in parameters]
    return [
        *data,
        *peers_of(work.loss).arrays,
        *["weight"] * work.weighted,
        *["mask"] * work.masked,
    ]


def _inside(domain: Domain, normal: torch.Tensor) -> torch.Tensor:
    """Normal samples, moved into `domain`."""
    low, high = domain.low, domain.high
    if domain.values:
        return torch.where(normal > 0, high, low)
    if math.isinf(low):
        return normal if math.isinf(high) else high - _MARGIN - normal.abs()
    if math.isinf(high):
        return low + _MARGIN + normal.abs()
    return low + (high - low) * (_MARGIN + (1 - 2 * _MARGIN) * torch.special.ndtr(normal))


def _labels(work: Work, shape: list[int], random: dict[str, Any]) -> torch.Tensor:
    """Labels for logits of `shape`."""
    classes = shape.pop(work.class_axis)
    labels = torch.randint(classes, shape, **random)
    if work.ignored:
        order = torch.randperm(labels.numel(), **random)
        labels.view(-1)[order[: int(work.ignored * len(order))]] = IGNORED
    return labels


def draw(work: Work, device: str, seed: int) -> tuple[torch.Tensor, ...]:
    dtype = getattr(torch, work.dtype)
    random = {"generator": torch.Generator(device).manual_seed(seed), "device": device}
    if work.loss == LINEAR:
        tokens, features, classes = work.shape
        hidden = torch.randn(tokens, features, **random)
        # This gives the logits the spread that the other losses over classes get.
        projection = torch.randn(classes, features, **random) * (2 / math.sqrt(features))
        return hidden.to(dtype), projection.to(dtype), _labels(work, [tokens, classes], random)
    definition = FUNCTIONS[work.loss].definition
    entries = work.shape[:-1] if has_rows(work.loss) else work.shape

    def sample(name: str) -> torch.Tensor:
        if name in ("weight", "mask"):
            uniform = torch.rand(entries, **random)
            return uniform > 0.25 if name == "mask" else (uniform + 0.5).to(dtype)
        if name == "target" and definition.takes_labels and not work.soft:
            return _labels(work, list(work.shape), random)
        normal = torch.randn(work.shape if name in definition.data else entries, **random)
        domain = definition.domains.get(name, ANYTHING)
        if work.loss == "nll" and name == "prediction":
            return normal.log_softmax(-1).to(dtype)
        if not definition.takes_labels:
            return _inside(domain, normal).to(dtype)
        # Beside labels, only probabilities have a domain.
        return (2 * normal if domain is ANYTHING else normal.softmax(work.class_axis)).to(dtype)

    first, *others = (sample(name) for name in names(work))
    if others and others[0].shape == first.shape and others[0].dtype == dtype:
        # Ten million draws hold an exact tie. That is a kink, where the peers' slopes differ.
        first = torch.where(first == others[0], first.nextafter(torch.zeros_like(first)), first)
    return first, *others

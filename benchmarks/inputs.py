"""Random inputs for any registry entry, from its pattern and its domains."""

import inspect
import math
from typing import Any

import torch

from benchmarks.peers import peers_of
from benchmarks.plan import IGNORED, LINEAR, Work
from xploss._core.domains import Domain
from xploss._core.registry import REGISTRY
from xploss._patterns import Classes, Rows

_MARGIN = 0.02
"""Keeps samples off the edges of a domain, where the peers clip."""


def has_rows(loss: str) -> bool:
    """Whether the loss consumes an axis of classes or features."""
    return isinstance(REGISTRY[loss].definition, Classes | Rows)


def takes_prediction(loss: str) -> bool:
    return (
        loss in REGISTRY and "prediction" in inspect.signature(REGISTRY[loss].function).parameters
    )


def _inside(domain: Domain | None, normal: torch.Tensor) -> torch.Tensor:
    """Normal samples, moved into `domain`."""
    low, high = (domain.low, domain.high) if domain else (-math.inf, math.inf)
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
    """The prediction or its two factors, if the function takes any, and the target."""
    dtype = getattr(torch, work.dtype)
    random = {"generator": torch.Generator(device).manual_seed(seed), "device": device}
    if work.loss == LINEAR:
        tokens, features, classes = work.shape
        hidden = torch.randn(tokens, features, **random)
        # This gives the logits the spread that the other losses over classes get.
        projection = torch.randn(classes, features, **random) * (2 / math.sqrt(features))
        return hidden.to(dtype), projection.to(dtype), _labels(work, [tokens, classes], random)
    definition = REGISTRY[work.loss].definition

    def sample(name: str) -> torch.Tensor:
        normal, domain = torch.randn(work.shape, **random), definition.domains.get(name)
        if not isinstance(definition, Classes):
            return _inside(domain, normal).to(dtype)
        if name == "target" and not peers_of(work.loss).soft_target:
            return _labels(work, list(work.shape), random)
        # Along a class axis, only probabilities have a domain.
        return (normal.softmax(work.class_axis) if domain else 2 * normal).to(dtype)

    names = ("prediction", "target") if takes_prediction(work.loss) else ("target",)
    return tuple(sample(name) for name in names)

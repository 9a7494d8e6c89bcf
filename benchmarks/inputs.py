"""Random inputs for any registry entry, from its pattern and its domains."""

import inspect
import math

import torch

from benchmarks.peers import peers_of
from benchmarks.plan import Work
from xploss._core.domains import Domain
from xploss._core.registry import REGISTRY
from xploss._patterns import Classes, Rows

_MARGIN = 0.02
"""Keeps samples off the edges of a domain, where the peers clip."""


def has_rows(loss: str) -> bool:
    """Whether the loss consumes an axis of classes or features."""
    return isinstance(REGISTRY[loss].definition, Classes | Rows)


def takes_prediction(loss: str) -> bool:
    return "prediction" in inspect.signature(REGISTRY[loss].function).parameters


def _inside(domain: Domain | None, normal: torch.Tensor) -> torch.Tensor:
    """Normal samples, moved into `domain`."""
    low, high = (domain.low, domain.high) if domain else (-math.inf, math.inf)
    if math.isinf(low):
        return normal if math.isinf(high) else high - _MARGIN - normal.abs()
    if math.isinf(high):
        return low + _MARGIN + normal.abs()
    return low + (high - low) * (_MARGIN + (1 - 2 * _MARGIN) * torch.special.ndtr(normal))


def draw(work: Work, device: str, seed: int) -> tuple[torch.Tensor, ...]:
    """The prediction, if the function takes one, and the target."""
    definition, dtype = REGISTRY[work.loss].definition, getattr(torch, work.dtype)
    random = {"generator": torch.Generator(device).manual_seed(seed), "device": device}

    def sample(name: str) -> torch.Tensor:
        normal, domain = torch.randn(work.shape, **random), definition.domains.get(name)
        if not isinstance(definition, Classes):
            return _inside(domain, normal).to(dtype)
        if name == "target" and not peers_of(work.loss).soft_target:
            return torch.randint(work.shape[-1], work.shape[:-1], **random)
        # Along a class axis, only probabilities have a domain.
        return (normal.softmax(-1) if domain else 2 * normal).to(dtype)

    names = ("prediction", "target") if takes_prediction(work.loss) else ("target",)
    return tuple(sample(name) for name in names)

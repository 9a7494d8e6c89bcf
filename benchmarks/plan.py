"""What a race consists of: the work, who competes, and the time to beat."""

from typing import Literal, NamedTuple

import torch

LAYERS = {
    "xploss.torch": ("torch", "torch"),
    "xploss.keras": ("keras", "torch"),
    "xploss.optax": ("jax-jit", "jax-jit"),
    "xploss.sklearn": ("sklearn", "numpy"),
}
"""For each drop-in layer: the rival that it replaces, and the core's interface beneath it."""
INTERFACES = ("numpy", "torch", "torch-compiled", "jax-jit", "jax", *LAYERS)
"""The ways to call xploss."""
RIVALS = ("torch", "torch-compiled", "torch-chunked", "jax-jit", "jax", "keras", "liger", "sklearn")
"""The ways to call a peer."""
LINEAR = "linear_cross_entropy"
"""Its work's shape is tokens, features and classes."""
IGNORED = -100
"""The label that xploss, torch and Liger all skip."""


class Work(NamedTuple):
    """One loss on one set of inputs."""

    loss: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    gradient: bool = True
    class_axis: int = -1
    ignored: float = 0.0
    """The share of the labels that are ignored."""
    reduction: str = "mean"
    axis: int | None = None
    weighted: bool = False
    masked: bool = False
    strided: bool = False
    """Whether the first two inputs take every other element of wider arrays."""
    soft: bool = False
    """Whether a distribution stands in place of labels."""

    @property
    def selective(self) -> bool:
        """Whether a peer needs more than its own `reduction` for this."""
        return self.weighted or self.masked or self.axis is not None

    @property
    def differentiated(self) -> int:
        """How many of the leading inputs get a gradient."""
        return (2 if self.loss == LINEAR else 1) if self.gradient else 0

    def __str__(self) -> str:
        size = " x ".join(f"{n:,}" for n in self.shape)
        notes = {
            "value only": not self.gradient,
            f"class_axis={self.class_axis}": self.class_axis != -1,
            f"{self.ignored:.0%} ignored": self.ignored > 0,
            self.reduction: self.reduction != "mean",
            f"axis={self.axis}": self.axis is not None,
            **{name: getattr(self, name) for name in ("weighted", "masked", "strided", "soft")},
        }
        return ", ".join([self.loss, size, self.dtype, *filter(notes.get, notes)])


class Target(NamedTuple):
    """A limit on time: `factor` times ahead of the best peer, behind it, or above the floor."""

    kind: Literal["ahead", "behind", "floor"]
    factor: float

    def seconds(self, peer: float | None, floor: float) -> float | None:
        """The longest time that meets the target, or None if the peer it needs did not run."""
        if self.kind == "floor":
            return self.factor * floor
        if peer is None:
            return None
        return peer / self.factor if self.kind == "ahead" else peer * self.factor

    def __str__(self) -> str:
        if self.kind == "ahead":
            return f"{self.factor:g}x ahead"
        return f"at most {self.factor:g}x {'floor' if self.kind == 'floor' else 'peer'}"


class Scratch(NamedTuple):
    """A limit on memory beyond inputs and results, in one of three units."""

    factor: float
    unit: Literal["GiB", "logits", "peer"]

    def bytes(self, work: Work, peer: int | None) -> float | None:
        """The most memory that meets the target, or None if the peer it needs did not run."""
        if self.unit == "peer":
            return None if peer is None else self.factor * peer
        if self.unit == "GiB":
            return self.factor * 2**30
        tokens, _, classes = work.shape
        return self.factor * tokens * classes * int(getattr(torch, work.dtype).itemsize)

    def __str__(self) -> str:
        return f"scratch at most {self.factor:g}{' ' if self.unit == 'GiB' else 'x '}{self.unit}"


class Lane(NamedTuple):
    """xploss through one interface, and the peers that it is measured against."""

    interface: str
    rivals: tuple[str, ...]
    target: Target | None = None
    """The main one, which the chart marks."""
    also: tuple[Target | Scratch, ...] = ()


class Race(NamedTuple):
    work: Work
    size: Literal["small", "large"]
    lanes: tuple[Lane, ...]

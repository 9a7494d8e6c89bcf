"""What a race consists of: the work, who competes, and the time to beat."""

from typing import Literal, NamedTuple

INTERFACES = ("numpy", "torch", "torch-compiled", "jax-jit")
"""The ways to call xploss."""
RIVALS = ("torch", "torch-compiled", "jax-jit", "liger", "sklearn")
"""The ways to call a peer."""


class Work(NamedTuple):
    """One loss on one set of inputs."""

    loss: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    gradient: bool = True

    def __str__(self) -> str:
        size = " x ".join(f"{n:,}" for n in self.shape)
        return f"{self.loss}, {size}, {self.dtype}{'' if self.gradient else ', value only'}"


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


class Lane(NamedTuple):
    """xploss through one interface, and the peers that it is measured against."""

    interface: str
    rivals: tuple[str, ...]
    target: Target | None = None


class Race(NamedTuple):
    work: Work
    size: Literal["small", "large"]
    lanes: tuple[Lane, ...]

"""The form of a row in the tables of peers."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

Spelling: TypeAlias = Callable[..., Any]


class Peers(NamedTuple):
    """Each spelling takes a namespace and then the arrays, and leaves a loss unreduced.

    Given one of our drop-in layers as the namespace, it races that layer.
    """

    textbook: Spelling | None = None
    """Over ``torch`` or ``jax.numpy``. The float64 reference, and the peer where none exists."""
    torch: Spelling | None = None
    """Over ``torch.nn.functional``. For a loss it takes ``reduction=``."""
    optax: Spelling | None = None
    """Over ``optax.losses``."""
    sklearn: Spelling | None = None
    """Over ``sklearn.metrics``. It gives the mean, and takes ``sample_weight=``."""
    keras: Spelling | None = None
    """Over ``keras.losses``. It gives the mean."""
    liger: Spelling | None = None
    """Over ``liger_kernel.transformers.functional``. It gives the mean."""
    chunked: Spelling | None = None
    """Over ``torch.nn``. It gives the mean."""
    settings: tuple[tuple[str, str, tuple[int, ...]], ...] = ()
    """For a rival that can be tuned: its name, a keyword of its spelling, and values to try."""
    targets: tuple[str, ...] = ("labels",)
    """For a loss over classes, what the spellings take: "labels", "soft" or both."""
    arrays: tuple[str, ...] = ()
    """Keywords of ours that get an array, which follows the target."""
    options: Mapping[str, Any] = {}
    """Keywords of ours that the spellings assume."""


def functional(name: str, **fixed: Any) -> Spelling:
    """A function of the prediction and then the other arrays."""
    return lambda library, *arrays, **keywords: getattr(library, name)(*arrays, **fixed, **keywords)


def metric(name: str, **fixed: Any) -> Spelling:
    """A function of the target and then the prediction."""
    return lambda library, p, t, **keywords: getattr(library, name)(t, p, **fixed, **keywords)


def instance(name: str, **fixed: Any) -> Spelling:
    """A class whose instances take the target and then the prediction."""
    build = cache(lambda library: getattr(library, name)(**fixed))
    return lambda library, p, t: build(library)(t, p)


def ramp(xp: Any, x: Any) -> Any:
    return xp.where(x >= 0, x, 0)


def special(xp: Any) -> Any:
    if hasattr(xp, "special"):
        return xp.special
    import jax.scipy.special

    return jax.scipy.special

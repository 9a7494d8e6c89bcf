"""The functions of `xploss.optax.losses`, which replace those of ``optax.losses``.

Every other public name is optax's own, so ``import xploss.optax as optax`` is enough.
"""

from importlib import import_module
from typing import Any

from xploss.optax import losses
from xploss.optax.losses import *  # noqa: F403

__all__ = []
__all__ += losses.__all__


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("optax"), name)

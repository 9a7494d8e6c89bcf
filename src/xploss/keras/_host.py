"""What the losses take from Keras, with stand-ins for when it cannot be imported."""

import sys
import warnings
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

from xploss._core.types import Array

T = TypeVar("T")


def _import_keras() -> Any:
    before = set(sys.modules)
    try:
        module = import_module("keras")
    except ImportError:
        # Without its backend Keras fails halfway. The half that loaded remembers that backend,
        # and would ignore a later change to KERAS_BACKEND.
        for name in set(sys.modules) - before:
            if name.partition(".")[0] == "keras":
                del sys.modules[name]
        return None
    return None if module.__version__.startswith("2.") else module


keras = _import_keras()

# JAX's tracers refuse attributes, so Keras keeps their masks in a table with no public way in.
_get_mask = getattr(sys.modules.get("keras.src.backend.common.masking"), "get_keras_mask", None)
SEES_MASKS = keras is None or _get_mask is not None
"""False for a Keras that keeps masks elsewhere. That Keras must apply them itself."""


class _Standalone:
    """The part of ``keras.losses.Loss`` that holds the configuration."""

    def __init__(self, name: str | None, reduction: str | None, dtype: Any) -> None:
        if sys.modules.get("keras") is not None:
            warnings.warn(
                f"{type(self).__name__}: Keras 3 could not be imported when xploss.keras was, so "
                "model.compile would misapply sample weights to this loss, and could not save "
                "it. Set KERAS_BACKEND to jax or torch before importing xploss.keras.",
                stacklevel=4,
            )
        self.name, self.reduction = name or type(self).__name__, reduction
        self._policy = dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name
        self.dtype = (self._policy or floatx()).removeprefix("mixed_")

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None) -> Array:
        raise TypeError(
            f"{type(self).__name__}: overriding call needs Keras, which could not be imported. "
            "Install Keras and set KERAS_BACKEND to jax or torch, or override __call__."
        )

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "reduction": self.reduction}
        return config if self._policy is None else {**config, "dtype": self._policy}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


Base: Any = keras.losses.Loss if keras else _Standalone


def saveable(loss: T) -> T:
    """Let Keras save `loss` as "xploss>" and its name. Saved models hold that: never change it."""
    if keras:
        keras.saving.register_keras_serializable("xploss")(loss)
    return loss


def floatx() -> str:
    return str(keras.config.floatx()) if keras else "float32"


def epsilon() -> float:
    return float(keras.config.epsilon()) if keras else 1e-7


def mask_of(y_pred: Array) -> Array | None:
    """The mask that a layer such as ``Masking`` attached to its output."""
    return _get_mask(y_pred) if _get_mask else getattr(y_pred, "_keras_mask", None)


def unwrapped(value: Any) -> Any:
    """A Keras variable's tensor, or else `value`."""
    return value.value if keras and isinstance(value, keras.Variable) else value

"""What the losses take from Keras, with stand-ins for when it cannot be imported."""

import sys
import warnings
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

from xploss._core.types import Array

T = TypeVar("T")
MEAN = "sum_over_batch_size"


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
_masking = sys.modules.get("keras.src.backend.common.masking")
_get_mask = getattr(_masking, "get_keras_mask", None)
_set_mask = getattr(_masking, "set_keras_mask", None)
SEES_MASKS = keras is None or _get_mask is not None
"""False for a Keras that keeps masks elsewhere. That Keras must apply them itself."""


class _Standalone:
    """The part of ``keras.losses.Loss`` that holds the configuration."""

    def __init__(
        self, name: str | None = None, reduction: str | None = MEAN, dtype: Any = None
    ) -> None:
        if sys.modules.get("keras") is not None:
            warnings.warn(
                f"{type(self).__name__}: Keras 3 could not be imported when xploss.keras was, so "
                "model.compile would misapply sample weights to this loss, and could not save "
                "it. Set KERAS_BACKEND to jax or torch before importing xploss.keras.",
                stacklevel=4,
            )
        self.name, self.reduction = name or type(self).__name__, reduction
        self._policy = dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name
        self._dtype = (self._policy or floatx()).removeprefix("mixed_")

    @property
    def dtype(self) -> str:
        return self._dtype

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> Array:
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


Loss: Any = keras.losses.Loss if keras else _Standalone


def saveable(loss: T) -> T:
    """Let Keras save `loss` as "xploss>" and its name. Saved models hold that: never change it."""
    loss.__module__ = "xploss.keras"
    if keras:
        keras.saving.register_keras_serializable("xploss")(loss)
    return loss


def saving(function: str) -> Any:
    if keras is None:
        raise ImportError(
            f"{function} needs Keras 3, which could not be imported. Install it and set "
            "KERAS_BACKEND to jax or torch, or use get_config and from_config."
        )
    return keras.saving


def floatx() -> str:
    return str(keras.config.floatx()) if keras else "float32"


def epsilon() -> float:
    return float(keras.config.epsilon()) if keras else 1e-7


def mask_of(y_pred: Array) -> Array | None:
    """The mask that a layer such as ``Masking`` attached to its output."""
    return _get_mask(y_pred) if _get_mask else getattr(y_pred, "_keras_mask", None)


def attach_mask(losses: Array, mask: Array) -> None:
    if _set_mask:
        _set_mask(losses, mask)


def unwrapped(value: Any) -> Any:
    """A Keras variable's tensor, or else `value`."""
    return value.value if keras and isinstance(value, keras.Variable) else value


def refuse_foreign(function: str, name: str, value: Any) -> None:
    """Raise for the tensors that Keras passes around and xploss cannot read."""
    library = type(value).__module__.partition(".")[0]
    if library == "tensorflow":
        raise TypeError(
            f"{function}: {name} is a TensorFlow tensor, which xploss does not support. Set "
            "KERAS_BACKEND to jax or torch before importing Keras, or use keras.losses."
        )
    if library == "keras":
        raise TypeError(
            f"{function}: {name} is a {type(value).__name__}, which holds no numbers. "
            "Pass the loss to model.compile, or call it inside a layer's call method."
        )

"""The base of the loss classes."""

from typing import Any

from xploss._core.types import Array
from xploss.keras import _host
from xploss.keras._arguments import FLOATS, Arguments
from xploss.keras._reduce import REDUCTIONS, reduce


class Loss(_host.Base):  # type: ignore[misc]
    """A ``keras.losses.Loss`` where Keras can be imported, and a plain callable elsewhere."""

    dtype: str

    def __init__(self, reduction: str | None, name: str | None, dtype: Any) -> None:
        title = type(self).__name__
        if reduction not in REDUCTIONS:
            choices = ", ".join(map(repr, REDUCTIONS))
            raise ValueError(f"{title}: reduction is {reduction!r}. Pass one of {choices}.")
        refusal = f"{title}: dtype is {dtype!r}. Pass None or one of {', '.join(FLOATS)}."
        try:
            super().__init__(name=name, reduction=reduction, dtype=dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(refusal) from error
        if self.dtype not in FLOATS:
            raise ValueError(refusal)

    def _core(self, *arrays: Any, **keywords: Any) -> Array:
        """The xploss function, with this loss's own options."""
        raise NotImplementedError

    def call(self, y_true: Array, y_pred: Array) -> Array:
        """One loss for each sample, before weights, masks and the reduction."""
        return reduce(self._core, Arguments(type(self).__name__, y_true, y_pred), None)

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> Array:
        """Average the last axis, apply `sample_weight` and the prediction's mask, and reduce."""
        overridden = type(self).call is not Loss.call
        if overridden or not _host.SEES_MASKS:  # Keras then reduces what `call` returns
            return super().__call__(y_true, y_pred, sample_weight)
        optional = {"sample_weight": sample_weight, "mask": _host.mask_of(y_pred)}
        given = Arguments(type(self).__name__, y_true, y_pred, self.dtype, **optional)
        return reduce(self._core, given, self.reduction)

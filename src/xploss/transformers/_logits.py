"""Logits that are never computed.

The model's own code receives `Logits` from its head and goes on as usual. Steps that
`linear_cross_entropy` can reproduce are noted, and ``cross_entropy`` becomes a call to it.
Any other use raises, so no step of the model's loss can be left out unseen.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch

import xploss
from xploss.transformers._head import refusal


class Logits:
    """``z = scale * head(hidden)``, and then ``cap * tanh(z / cap)`` if there is a cap."""

    def __init__(
        self,
        source: tuple[Any, Any, int | None],
        hidden: Any,
        scale: float = 1.0,
        cap: float | None = None,
    ) -> None:
        """`source` holds the model, its head and the memory budget."""
        self._source, self._hidden, self._scale, self._cap = source, hidden, scale, cap
        self.shape = torch.Size((*hidden.shape[:-1], source[1].weight.shape[0]))
        self.ndim, self.device = hidden.ndim, hidden.device

    def _refuse(self, use: str) -> NoReturn:
        reason = f"that applies {use} to its logits, which cannot be done without building them"
        raise refusal(self._source[0], reason)

    def _with(self, hidden: Any) -> "Logits":
        return Logits(self._source, hidden, self._scale, self._cap)

    def _number(self, value: Any, use: str) -> float:
        if not isinstance(value, int | float) or value <= 0:
            found = value if isinstance(value, int | float) else f"a {type(value).__name__}"
            self._refuse(f"{use} by {found}")
        return value

    def __mul__(self, factor: Any) -> "Logits":
        factor = self._number(factor, "multiplication")
        cap = None if self._cap is None else self._cap * factor
        return Logits(self._source, self._hidden, self._scale * factor, cap)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Logits":
        return self * (1 / self._number(divisor, "division"))

    def tanh(self) -> "Logits":
        if self._cap is not None:
            self._refuse("a second tanh")
        return Logits(self._source, self._hidden, self._scale, 1.0)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def view(self, *shape: Any) -> "Logits":
        if shape[1:] != (self.shape[-1],):
            self._refuse(f"a change of shape to {shape}")
        return self._with(self._hidden.reshape(shape[0], self._hidden.shape[-1]))

    reshape = view

    def __getitem__(self, index: Any) -> "Logits":
        """Slices of the tokens, such as the shift that some models do themselves."""
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is ... or isinstance(part, slice) for part in parts):
            self._refuse("an index that is not a slice")
        reaches_classes = len(parts) >= self.ndim or any(part is ... for part in parts)
        if reaches_classes and parts[-1] is not ... and parts[-1] != slice(None):
            self._refuse("a slice of the classes")
        return self._with(self._hidden[index])

    def contiguous(self) -> Self:
        return self

    def _cross_entropy(
        self, target: Any, *, ignore_index: int = -100, reduction: Any = "mean", **others: Any
    ) -> Any:
        plain = not others.pop("label_smoothing", 0) and all(x is None for x in others.values())
        if not plain or self.ndim != 2 or target.is_floating_point():
            self._refuse("a cross_entropy other than the plain one on labels")
        _, head, memory_budget = self._source
        hidden, bias = self._hidden, head.bias
        # A soft cap divides and multiplies by one number, which leaves a rounding error here.
        if not math.isclose(self._scale, 1, rel_tol=1e-12):
            hidden, bias = hidden * self._scale, None if bias is None else bias * self._scale
        return xploss.linear_cross_entropy(
            hidden,
            head.weight,
            target,
            bias=bias,
            softcap=self._cap,
            ignore_index=ignore_index,
            reduction=reduction,
            memory_budget=memory_budget,
        )

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], cls):
            if function is torch.nn.functional.cross_entropy:
                return args[0]._cross_entropy(*args[1:], **kwargs)
            if function is torch.tanh and not kwargs:
                return args[0].tanh()
        given = [*args, *kwargs.values()]
        given += [item for group in given if isinstance(group, list | tuple) for item in group]
        next(item for item in given if isinstance(item, cls))._refuse(function.__name__)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        self._refuse(f".{name}")

    def float(self) -> Self:
        """The loss is found in at least float32 already."""
        return self


def _refusing(operator: str) -> Callable[..., NoReturn]:
    return lambda logits, *_: logits._refuse(operator)


# Python looks for operators on the class, where `__getattr__` does not reach.
for _operator in (
    *("add", "radd", "sub", "rsub", "imul", "itruediv", "rtruediv", "pow", "matmul", "neg", "abs"),
    *("eq", "ne", "lt", "le", "gt", "ge", "bool", "iter", "len", "setitem"),
):
    setattr(Logits, f"__{_operator}__", _refusing(f"__{_operator}__"))

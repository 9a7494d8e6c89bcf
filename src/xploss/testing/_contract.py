"""A loss or score with a valid call, ready to be checked on any device."""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np

from xploss._core.call import Values
from xploss.checking._formats import Host
from xploss.testing._devices import REFERENCE, Device
from xploss.testing._samples import sample


class Contract:
    """One loss, with one call of it."""

    def __init__(self, loss: Any, arguments: Values) -> None:
        if isinstance(loss, partial):
            loss, arguments = loss.func, {**loss.keywords, **arguments}
        if not hasattr(loss, "definition"):
            raise TypeError(
                f"check_loss: {getattr(loss, '__name__', repr(loss))} is no xploss loss or score. "
                "Write it with @xploss.elementwise_loss, or pass it to xploss.check_gradients."
            )
        for name in {"weight", "mask", "reduction", "axis", "denominator"} & arguments.keys():
            raise TypeError(f"check_loss: the contract varies {name} by itself. Leave it out.")
        self.loss, self.name, self.definition = loss, loss.__name__, loss.definition
        self.takes = inspect.signature(loss).parameters
        self.first = next(iter(self.takes))
        self.plain = sample(loss) | arguments
        for name in self.plain.keys() & set(self.definition.data):
            self.plain[name] = np.asarray(self.plain[name])
        self.plain[self.first] = self.plain[self.first].astype(np.float64)

        unreduced = {"reduction": "none"} if "reduction" in self.takes else {}
        self.losses = self.value(REFERENCE, self.plain | unreduced)
        with REFERENCE.active("float64"):
            self.on_numpy = not isinstance(loss(**self.plain), tuple)
            """Whether it has a derivative on NumPy, which differentiates one result only."""
        entries = self.losses.shape if unreduced else self.plain["target"].shape
        rng = np.random.default_rng(0)
        self.mask = np.arange(math.prod(entries)).reshape(entries) % 5 != 1
        selection = {"weight": rng.integers(1, 9, entries) / 4, "mask": self.mask}
        self.selection = {name: x for name, x in selection.items() if name in self.takes}
        self.per_entry = [
            name
            for name in self.definition.data
            if "projection" not in name
            and np.shape(self.plain.get(name, 0))[: len(entries)] == entries
        ]

    def result(self, first: Any, /, **arguments: Any) -> Any:
        result = self.loss(first, **arguments)
        return result[0] if isinstance(result, tuple) else result

    def placed(self, device: Device, arguments: Values, dtype: str) -> tuple[Any, Values]:
        """The first argument and the others, on `device`."""
        placed = {
            name: device.array(x, dtype) if isinstance(x, np.ndarray) else x
            for name, x in arguments.items()
        }
        return placed.pop(self.first), placed

    def value(self, device: Device, arguments: Values, dtype: str = "float64") -> Host:
        with device.active(dtype):
            first, others = self.placed(device, arguments, dtype)
            return device.framework.read(self.result(first, **others))

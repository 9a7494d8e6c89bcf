"""The portable path, which is all that a library needs if it follows the array API."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

import array_api_compat
import numpy as np

from xploss._backends.arrays import ArrayAxes, Arrays
from xploss._backends.prepare import prepare
from xploss._compiler.interpret import interpret
from xploss._compiler.record import record
from xploss._core.call import BATCH, KEPT, ROW, Call, Definition, Space, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.types import Array, Namespace, Value

KERNEL_DTYPES = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

Rule = Callable[[Call, Space, Values], Array]


class Opaque:
    """Stands in for an array while xploss differentiates, and refuses any other use."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "hessian_diagonal, and value_and_grad without torch or JAX, differentiate a single "
            "xploss function, but the function given does arithmetic of its own. Pass the loss "
            "itself or a functools.partial of it, and combine the derivatives afterwards."
        )

    __array__ = __getattr__ = __getitem__ = __neg__ = __pow__ = __matmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __rmatmul__ = _refuse


class Seed(Opaque):
    """Passed in place of a loss's first argument, to ask for a derivative by it."""

    def __init__(self, array: Array, second: bool) -> None:
        self.array, self.second = array, second


class Derived(Opaque):
    """What a loss returns for a `Seed`."""

    def __init__(self, value: Array, derivative: Array) -> None:
        self.value, self.derivative = value, derivative


class Pair(NamedTuple):
    value: Array
    derivative: Array


class Backend:
    """Runs definitions on one library's arrays. The frameworks override what they do better."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp
        self.name: str = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    # Arrays

    def owns(self, value: Any) -> bool:
        return array_api_compat.is_array_api_obj(value) and (
            array_api_compat.array_namespace(value) is self.xp
        )

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def default_float(self) -> str:
        return "float64"

    def precision(self, dtype: str) -> str:
        """The dtype that arrays of `dtype` compute in."""
        return "float64" if dtype in ("float64", "float96", "float128") else "float32"

    def index_dtype(self) -> Any:
        return self.xp.int64

    def device(self, array: Array) -> Any:
        return array_api_compat.device(array)

    def adopt(self, array: Array, anchor: Array) -> Array:
        """A NumPy array as one of this backend's, on the device of `anchor`."""
        return self.xp.asarray(array, device=self.device(anchor))

    def settle(self, function: str, name: str, array: Array, anchor: Array) -> Array:
        """One of this backend's arrays, ready to be used beside `anchor`."""
        return array

    def readable(self, array: Array) -> bool:
        """Whether reading `array` costs neither a wait for a device nor a broken trace."""
        return not (array_api_compat.is_lazy_array(array) or array_api_compat.is_cupy_array(array))

    # Operations that the libraries spell or differentiate differently

    def detach(self, x: Array) -> Array:
        return x

    def abs(self, x: Array) -> Array:
        return self.xp.abs(x)

    def where(self, condition: Array, a: Value, b: Value) -> Array:
        return self.xp.where(condition, a, b)

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        return self.xp.sum(x, axis=axes, keepdims=keepdims)

    def power_of_two(self, exponent: Array) -> Array:
        return 2.0**exponent

    def gathers(self, x: Array) -> bool:
        """Whether to pick labels by indexing, rather than by comparing and summing."""
        return hasattr(self.xp, "take_along_axis")

    def quiet(self) -> AbstractContextManager[Any]:
        """Silences NumPy's warnings about branches that are not taken."""
        return np.errstate(all="ignore")

    # Running

    def obstacle(self, call: Call) -> str:
        """Why no kernel can run `call` on any backend, or "" if one can."""
        if STATE.get().engine == "portable":
            return 'engine("portable") is in force'
        return "the input is empty" if 0 in call.frame.shape else ""

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        call, operands = prepare(self, definition, arguments)
        note(definition.name, "portable", f"there are no kernels for {self.name} arrays")
        return self.checked(call, operands, self.formula(call, operands))

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        """A value and derivatives without the library's autodiff, by the best path."""
        note(call.definition.name, "portable", f"there are no kernels for {self.name} arrays")
        return self.derived(call, operands, wanted)

    def differentiate(
        self, definition: Definition, arguments: Values, name: str, second: bool
    ) -> Derived:
        call, operands = prepare(self, definition, arguments)
        value, slope = self.outputs(call, operands, Wanted(slopes=(name,), second=second))
        return Derived(self.checked(call, operands, value), slope)

    def value_and_grad(self, function: Callable[[Array], Array], x: Array) -> Pair:
        return seeded(function, x, second=False)

    def _enter(self, call: Call, operands: Values, wanted: Wanted) -> tuple[Space, Values]:
        """The operands in the working precision, each with the frame's rank or 0-d."""
        frame, base = call.frame, self.xp
        xp = Arrays(self, call.dtype, self.device(operands[frame.slots[0].name]))
        values: Values = {}
        for name, kind, _, shape in wanted.slots(frame):
            x = operands[name]
            if shape is None:
                x = xp.number(x, kind)
            elif x.dtype != xp.dtypes[kind]:
                x = base.astype(x, xp.dtypes[kind])
            values[name] = base.reshape(x, shape) if shape and x.ndim != len(shape) else x
        slots = {slot.name: slot for slot in frame.slots}
        kept, batch, row = (ArrayAxes(xp, frame, role) for role in (KEPT, BATCH, ROW))
        return Space(xp, kept, batch, row, frame.mode, slots), values

    def _leave(self, call: Call, x: Array, span: int) -> Array:
        """`x` with the axes of `span` and no others, in memory of its own."""
        frame, xp = call.frame, self.xp
        shape = frame.extent(span)
        if tuple(x.shape) == shape:
            return x
        if tuple(x.shape) != frame.aligned(span):
            x = x + xp.zeros(frame.aligned(span), dtype=x.dtype, device=self.device(x))
        return xp.reshape(x, shape)

    def formula(self, call: Call, operands: Values, rule: Rule | None = None) -> Array:
        """The definition itself run on the arrays, or else `rule`, which gives the same value."""
        with self.quiet():
            space, values = self._enter(call, operands, Wanted())
            result = rule(call, space, values) if rule else call.definition.compute(space, values)
            return self._leave(call, result, call.frame.result)

    def derived(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        """The recorded and differentiated definition, run on the arrays."""
        outputs = record(call, wanted).outputs
        results = []
        with self.quiet():
            space, values = self._enter(call, operands, wanted)
            arrays = interpret([output.node for output in outputs], space, values)
            for x, (_, span, like) in zip(arrays, outputs, strict=True):
                if like is not None and "float" in self.dtype_name(operands[like]):
                    x = self.xp.astype(x, operands[like].dtype, copy=False)
                results.append(self._leave(call, x, span))
        return results

    def checked(self, call: Call, operands: Values, result: Array) -> Array:
        """`result`, unless it is NaN because an operand is outside its domain."""
        if call.definition.domains and self.readable(result):
            with self.quiet():
                if math.isnan(float(self.xp.sum(self.detach(result)))):
                    self.diagnose(call, operands)
        return result

    def diagnose(self, call: Call, operands: Values) -> None:
        """Raise for the first operand that is outside its domain, if there is one."""
        xp, definition = self.xp, call.definition
        space, values = self._enter(call, operands, Wanted())
        for name, where, domain in definition.violations(space, values):
            if not xp.any(where):
                continue
            first = int(xp.argmax(xp.astype(xp.reshape(where, (-1,)), xp.int8)))
            x = operands[name]
            index = [int(i) for i in np.unravel_index(first, tuple(where.shape))]
            aligned = values[name].shape
            flat = np.ravel_multi_index(index, aligned, mode="clip") if aligned else 0
            position = tuple(int(i) for i in np.unravel_index(flat, tuple(x.shape)))
            found = float(self.detach(x)[position])
            place = f"[{', '.join(map(str, position))}]" if position else ""
            text = domain.text.format(classes=call.frame.measure("size", ROW))
            raise ValueError(
                f"{definition.name}: {name}{place} is {found:.9g}, but must be {text}. "
                f"{domain.advice}"
            )


def seeded(function: Callable[[Array], Any], x: Array, second: bool) -> Pair:
    """Differentiate an xploss function from its recorded graph."""
    result = function(Seed(x, second))
    if not isinstance(result, Derived):
        tool = "hessian_diagonal" if second else "value_and_grad"
        raise TypeError(
            f"{tool}: the function returned a {type(result).__name__}. "
            "Pass one xploss loss or score, such as xploss.mse."
        )
    return Pair(result.value, result.derivative)

"""The portable path, which is all that a library needs if it follows the array API."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat
import numpy as np

from xploss._backends import summaries
from xploss._backends.arrays import ArrayAxes, Arrays
from xploss._backends.linear import portable
from xploss._backends.linear.sweep import Products
from xploss._backends.prepare import prepare
from xploss._backends.seeds import Derived, Seed, seeded
from xploss._compiler.interpret import interpret
from xploss._compiler.record import Recording, record
from xploss._core import special
from xploss._core.call import BATCH, KEPT, ROW, Call, Definition, Space, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.linear import Job
from xploss._core.types import Array, Namespace, Value
from xploss._kernels.plan import Memory, View

KERNEL_DTYPES = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

Rule = Callable[[Call, Space, Values], Array]


class Backend:
    """Runs definitions on one library's arrays. The frameworks override what they do better."""

    has_autodiff = True
    """Whether the library may be differentiating a formula that runs on its arrays."""
    sorts_between_kernels = False

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp
        self.name: str = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
        self.no_kernels = f"there are no kernels for {self.name} arrays"

    # Arrays

    def owns(self, value: Any) -> bool:
        return array_api_compat.is_array_api_obj(value) and (
            array_api_compat.array_namespace(value) is self.xp
        )

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def layout(self, value: Any) -> tuple[Any, ...] | None:
        """All that a call depends on in a plain array, but its contents. None for other values."""
        return None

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

    def erf(self, xp: Arrays, x: Array) -> Array:
        return special.erf(xp, x)

    def log(self, x: Array) -> Array:
        return self.xp.log(x)

    def log1p(self, x: Array) -> Array:
        return self.xp.log1p(x)

    def is_nan(self, x: Array) -> bool:
        """Whether the sum of a `readable` array is NaN."""
        return math.isnan(float(self.xp.sum(self.detach(x))))

    def where(self, condition: Array, a: Value, b: Value) -> Array:
        return self.xp.where(condition, a, b)

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        return self.xp.sum(x, axis=axes, keepdims=keepdims)

    def binade(self, size: Array) -> Array:
        """A power of two near a normal, positive number."""
        return 2.0 ** self.xp.floor(self.xp.log2(size))

    def aside(self, function: Callable[..., Array], arrays: list[Array]) -> Array:
        return function(self.xp, *arrays)

    def gathers(self, x: Array) -> bool:
        """Whether to pick labels by indexing, rather than by comparing and summing."""
        return hasattr(self.xp, "take_along_axis")

    def quiet(self) -> AbstractContextManager[Any]:
        """Silences NumPy's warnings about branches that are not taken."""
        return np.errstate(all="ignore")

    # Running

    def refusal(self) -> str:
        return 'engine("portable") is in force' if STATE.get().engine == "portable" else ""

    def obstacle(self, call: Call) -> str:
        """Why no kernel can run `call` on any backend, or "" if one can."""
        pauses = self.sorts_between_kernels and call.frame.mode != "divisor"
        if not (call.frame.fusable or pauses):
            return "the formula sorts"
        return self.refusal() or ("the input is empty" if 0 in call.frame.shape else "")

    def view(self, array: Array) -> View:
        """For a backend whose arrays the kernels can read, as is `memory`."""
        raise NotImplementedError

    def memory(self, device: Any) -> Memory:
        raise NotImplementedError

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        call, operands = prepare(self, definition, arguments)
        note(definition.name, "portable", self.no_kernels)
        return self.checked(call, operands, self.formula(call, operands))

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        """A value and derivatives without the library's autodiff, by the best path."""
        note(call.definition.name, "portable", self.no_kernels)
        return self.derived(call, operands, wanted)

    def differentiate(
        self, definition: Definition, arguments: Values, seeds: dict[str, Seed]
    ) -> Derived:
        return self.answer(*prepare(self, definition, arguments), seeds)

    def answer(self, call: Call, operands: Values, seeds: dict[str, Seed]) -> Derived:
        slots = {slot.name: slot for slot in call.frame.slots if slot.kind == "real"}
        if refused := seeds.keys() - slots.keys():
            raise TypeError(
                f"{call.definition.name}: there is no derivative by {refused.pop()}. "
                f"Choose from {', '.join(slots)}."
            )
        second = any(seed.second for seed in seeds.values())
        value, *slopes = self.outputs(call, operands, Wanted(slopes=tuple(seeds), second=second))
        for i, name in enumerate(seeds):
            # An operand that was broadcast gets the sum over its copies.
            if tuple(slopes[i].shape) != tuple(operands[name].shape):
                aligned = slots[name].shape or call.frame.aligned(0)
                sizes = [aligned[axis] for axis in call.frame.axes(slots[name].span)]
                total = self.sum(slopes[i], tuple(a for a, n in enumerate(sizes) if n == 1))
                slopes[i] = self.xp.reshape(total, operands[name].shape)
        return Derived(seeds, [self.checked(call, operands, value), *slopes])

    def value_and_grad(
        self, function: Callable[..., Array], arrays: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        return seeded(function, arrays)

    def unchecked(self, definition: Definition, arguments: Values) -> Array:
        """The value under the library's autodiff, with NaN for what is outside its domain."""
        return self.formula(*prepare(self, definition, arguments))

    # Summaries

    def summarise(self, definition: Definition, arguments: Values) -> tuple[summaries.Form, Array]:
        call, operands = prepare(self, definition, arguments)
        return summaries.form(call), summaries.gather(self, call, operands)

    def on_summaries(
        self, function: Callable[..., Any], form: summaries.Form, *arrays: Array
    ) -> Any:
        """Run a function of `xploss._backends.summaries`."""
        return summaries.run(self, function, form, *arrays)

    # Linear losses

    def on_cpu(self, array: Array) -> bool:
        return self.readable(array)

    def product_dtype(self, arrays: Sequence[Array], working: str) -> str:
        """The dtype in which to multiply `arrays`, whose loss is in the dtype `working`."""
        return working

    def recomputed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, keeping none of its intermediates for autodiff."""
        return function

    def linear(self, job: Job, operands: Values) -> list[Array]:
        note(job.name, "portable", self.no_kernels)
        return portable.run(self, job, operands)

    def products(self) -> Products:
        raise TypeError(f"Linear losses have no gradients on {self.name}. Use NumPy, torch or JAX.")

    # The portable path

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
        return Space(xp, kept, batch, row, frame.mode, slots, dict(frame.choices)), values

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

    def derived(
        self, call: Call, operands: Values, wanted: Wanted, recording: Recording | None = None
    ) -> list[Array]:
        """The recorded and differentiated definition, or else `recording`, run on the arrays."""
        outputs = (recording or record(call, wanted)).outputs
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
                if self.is_nan(result):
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

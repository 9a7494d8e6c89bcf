"""Each framework's arrays and autodiff, as the checker needs them."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xploss._core.types import Array
from xploss.checking._formats import Host

Flat: TypeAlias = Callable[[Sequence[Array]], list[Array]]
"""A function from all the arrays of a call to all its float outputs."""
Pull: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], list[Array | None]]
"""From the arrays and a vector for each output, to a gradient for each chosen array."""


class Framework:
    """NumPy, and the base of the others."""

    def owns(self, x: Any) -> bool:
        return isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OSUmM"

    def dtype(self, x: Array) -> str:
        return str(x.dtype.name)

    def natural(self, x: Array) -> str:
        """The dtype in which a call would receive `x`."""
        return self.dtype(x)

    def read(self, x: Array) -> Host:
        """The values of a float array. They may share its memory."""
        return np.asarray(x, np.float64)

    def make(self, values: Host, dtype: str, like: Array) -> Array:
        """A new array, with the device and the layout of `like`."""
        array = np.empty_like(like, dtype=dtype, shape=values.shape)
        array[...] = values
        return array

    def copy(self, x: Array) -> Array:
        return x.copy(order="K")

    def asked(self, x: Array) -> bool:
        """Whether the caller marked `x` as needing a gradient."""
        return False

    def fragile(self, x: Array) -> bool:
        """Whether a value outside the function's domain could take the device down."""
        return False

    def adopt(self, thing: Any, dtype: str | None) -> Any:
        """A private copy of `thing` if it holds state, with its floats widened to `dtype`."""
        return thing

    def fresh(self, thing: Any) -> Any:
        """A copy of a random generator or of another library's array, for one call to spend."""
        spent = np.random.Generator | np.random.RandomState | random.Random | np.ndarray
        return copy.deepcopy(thing) if isinstance(thing, spent) else thing

    def generators(self, arrays: Sequence[Array]) -> list[tuple[Callable[[], Any], Any]]:
        """The getter and the setter of each global random state."""
        return [(random.getstate, random.setstate), (np.random.get_state, np.random.set_state)]

    def active(self, dtype: str | None) -> AbstractContextManager[Any]:
        """The context of a call whose floats are widened to `dtype`."""
        return nullcontext()

    def stage(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, prepared for many calls."""
        return function

    def pull(self, function: Flat, chosen: Sequence[int], again: bool = False) -> Pull:
        """Reverse mode. With `again`, the result can be differentiated too."""
        raise NotImplementedError

    def push(self, function: Flat, arrays: Sequence[Array], at: int, tangent: Array) -> list[Array]:
        """Forward mode, along a tangent of ``arrays[at]``."""
        raise NotImplementedError


def replaced(items: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(i, item) for i, item in enumerate(items)]


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self.torch = torch

    def owns(self, x: Any) -> bool:
        return isinstance(x, self.torch.Tensor) and x.layout == self.torch.strided

    def dtype(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def read(self, x: Array) -> Host:
        # `Tensor.numpy` would leave the caller's storage unresizable.
        return np.from_dlpack(x.detach().to_dense().cpu().double().resolve_neg())

    def _like(self, x: Array, dtype: Any) -> Array:
        """Keeps strides, because a kernel that ignores them is a common fault."""
        reach = 1
        for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
            if size > 1 and stride < reach:  # elements overlap
                return x.new_empty(x.shape, dtype=dtype)
            reach += stride * (size - 1)
        return x.new_empty_strided(x.shape, x.stride(), dtype=dtype)

    def make(self, values: Host, dtype: str, like: Array) -> Array:
        source, kind = self.torch.from_numpy(np.asarray(values)), getattr(self.torch, dtype)
        if source.shape != like.shape:
            return source.to(like.device, kind, copy=True)
        return self._like(like, kind).copy_(source.requires_grad_(self.asked(like)))

    def copy(self, x: Array) -> Array:
        return self._like(x, x.dtype).copy_(x.detach())

    def asked(self, x: Array) -> bool:
        return bool(x.requires_grad)

    def fragile(self, x: Array) -> bool:
        return bool(x.device.type != "cpu")  # torch's own losses assert on the device

    def adopt(self, thing: Any, dtype: str | None) -> Any:
        if not isinstance(getattr(thing, "__self__", thing), self.torch.nn.Module):
            return thing
        thing = copy.deepcopy(thing)
        if dtype:
            getattr(thing, "__self__", thing).to(getattr(self.torch, dtype))
        return thing

    def fresh(self, thing: Any) -> Any:
        if isinstance(thing, self.torch.Generator):
            return thing.clone_state()
        is_sparse = isinstance(thing, self.torch.Tensor)
        return thing.detach().clone() if is_sparse else super().fresh(thing)

    def generators(self, arrays: Sequence[Array]) -> list[tuple[Callable[[], Any], Any]]:
        found = [*super().generators(arrays), (self.torch.get_rng_state, self.torch.set_rng_state)]
        for device in {x.device for x in arrays if x.device.type != "cpu"}:
            module = self.torch.get_device_module(device)
            get, put = module.get_rng_state, module.set_rng_state
            found.append((partial(get, device), partial(put, device=device)))
        return found

    @contextmanager
    def active(self, dtype: str | None) -> Iterator[None]:
        with self.torch.inference_mode(False), self.torch.enable_grad():
            yield

    def pull(self, function: Flat, chosen: Sequence[int], again: bool = False) -> Pull:
        def pulled(arrays: Sequence[Array], upstream: Sequence[Array]) -> list[Array | None]:
            inputs = [arrays[i].requires_grad_() for i in chosen]
            pairs = [p for p in zip(function(arrays), upstream, strict=True) if p[0].requires_grad]
            if not pairs:
                return [None] * len(inputs)
            outputs, vectors = zip(*pairs, strict=True)
            options = {"allow_unused": True, "create_graph": again}
            return list(self.torch.autograd.grad(outputs, inputs, vectors, **options))

        return pulled

    def push(self, function: Flat, arrays: Sequence[Array], at: int, tangent: Array) -> list[Array]:
        forward = self.torch.autograd.forward_ad
        with forward.dual_level():
            dual = forward.make_dual(arrays[at], tangent)
            outputs = [forward.unpack_dual(y) for y in function(replaced(arrays, [at], [dual]))]
        return [self.torch.zeros_like(y) if slope is None else slope for y, slope in outputs]


class Jax(Framework):
    def __init__(self) -> None:
        import jax

        self.jax = jax

    def owns(self, x: Any) -> bool:
        if isinstance(x, self.jax.Array):
            return not self.jax.dtypes.issubdtype(x.dtype, self.jax.dtypes.prng_key)
        return isinstance(x, np.ndarray) and self.jax.numpy.issubdtype(x.dtype, np.floating)

    def natural(self, x: Array) -> str:
        return str(self.jax.dtypes.canonicalize_dtype(x.dtype).name)

    def make(self, values: Host, dtype: str, like: Array) -> Array:
        placed = getattr(like, "committed", False) and like.shape == values.shape
        array = np.array(values, self.jax.numpy.dtype(dtype))
        return self.jax.device_put(array, like.sharding if placed else None)

    def copy(self, x: Array) -> Array:
        return self.jax.device_put(x, may_alias=False)  # the function may donate it

    @contextmanager
    def active(self, dtype: str | None) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.jax.debug_nans(False))
            stack.enter_context(self.jax.debug_infs(False))
            if dtype == "float64":
                stack.enter_context(self.jax.enable_x64(True))
            yield

    def stage(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiled once, unless it needs concrete values. An eager scan compiles on each call."""
        runner = self.jax.jit(function)

        def staged(*args: Any) -> Any:
            nonlocal runner
            try:
                return runner(*args)
            except (self.jax.errors.JAXTypeError, self.jax.errors.JAXIndexError):
                runner = function
                return function(*args)

        return staged

    def pull(self, function: Flat, chosen: Sequence[int], again: bool = False) -> Pull:
        def pulled(arrays: Sequence[Array], upstream: Sequence[Array]) -> list[Array | None]:
            inputs = [arrays[i] for i in chosen]
            _, back = self.jax.vjp(lambda *new: function(replaced(arrays, chosen, new)), *inputs)
            return list(back(list(upstream)))

        return pulled

    def push(self, function: Flat, arrays: Sequence[Array], at: int, tangent: Array) -> list[Array]:
        def moved(x: Array) -> list[Array]:
            return function(replaced(arrays, [at], [x]))

        return list(self.jax.jvp(moved, (arrays[at],), (tangent,))[1])

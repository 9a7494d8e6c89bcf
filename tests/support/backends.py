"""Runs an xploss function on one backend and engine, from and to NumPy arrays.

Every call also checks the path that it took, so a test of the kernels cannot pass without them.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import xploss


@dataclass(frozen=True)
class Backend:
    """NumPy, and the base of the others. Arrays among the keywords are converted too."""

    name: str
    suite: str
    engine: str
    path: str
    raises: bool = True
    """Whether a value outside its domain raises, rather than making the result NaN."""

    def array(self, a):
        return a

    def numpy(self, a):
        return np.asarray(a)

    def active(self, x):
        """The context that a call on the NumPy array `x` runs in."""
        return xploss.engine(self.engine)

    def without_kernels(self):
        """The same backend, for a call that no kernel takes."""
        return self if self.path == "xla" else replace(self, path="portable")

    def call(self, function, /, *args, **keywords):
        """`function` on this backend's own arrays, which must take the expected path."""
        results = []
        explanation = xploss.explain(lambda: results.append(function(*args, **keywords)))
        if self.path == "xla":  # `active` keeps it from calling them
            assert explanation.path == "xla" or "XLA calls it" in explanation, explanation
        else:
            assert explanation.path == self.path, explanation
        return results[0]

    def arrays(self, keywords):
        return {k: self.array(v) if isinstance(v, np.ndarray) else v for k, v in keywords.items()}

    def run(self, program, function, x, keywords):
        """The arrays that ``program(function, x, **keywords)`` returns."""
        with self.active(x):
            outputs = self._staged(program, function, self.array(x), self.arrays(keywords))
            return [self.numpy(output) for output in outputs]

    def value(self, function, x, /, **keywords):
        return self.run(self._value, function, x, keywords)[0]

    def value_and_grad(self, function, x, /, **keywords):
        """By `xploss.value_and_grad`."""
        return self.run(self._value_and_grad, function, x, keywords)

    def hessian_diagonal(self, function, x, /, **keywords):
        """By `xploss.hessian_diagonal`."""
        return self.run(self._hessian_diagonal, function, x, keywords)[0]

    def derivatives(self, function, x, order, /, **keywords):
        """The value, then `order` derivatives of its sum, by the framework's autodiff if any.

        The second derivative is right only for an element-wise loss.
        """
        programs = (self._value, self._first_order, self._second_order)
        return self.run(programs[order], function, x, keywords)

    def _staged(self, program, function, x, keywords):
        return program(function, x, **keywords)

    def _value(self, function, x, /, **keywords):
        return [self.call(function, x, **keywords)]

    def _value_and_grad(self, function, x, /, **keywords):
        return self.call(xploss.value_and_grad(function), x, **keywords)

    def _hessian_diagonal(self, function, x, /, **keywords):
        return [self.call(xploss.hessian_diagonal(function), x, **keywords)]

    _first_order = _value_and_grad

    def _second_order(self, function, x, /, **keywords):
        first = self._first_order(function, x, **keywords)
        return [*first, *self._hessian_diagonal(function, x, **keywords)]


class Strict(Backend):
    def array(self, a):
        import array_api_strict

        return array_api_strict.asarray(a)

    def numpy(self, a):
        return np.from_dlpack(a)


class Autodiff(Backend):
    """A framework that differentiates by itself."""

    def pull_back(self, function, x, by, upstream, /, **keywords):
        """The gradients of ``sum(upstream * value)`` by `x`, then by the keywords in `by`."""
        return self.run(self._pull_back, function, x, {"by": by, "upstream": upstream, **keywords})

    def hessian_times(self, function, x, vector, /, **keywords):
        """The Hessian of the value's sum times `vector`, by differentiating the gradient."""
        return self.run(self._hessian_times, function, x, {"vector": vector, **keywords})[0]


@dataclass(frozen=True)
class Torch(Autodiff):
    device: str = "cpu"

    def array(self, a):
        """Keeps the strides of `a`, where torch allows them."""
        import torch

        if a.dtype == ml_dtypes.bfloat16:
            return self.array(a.view(np.int16)).view(torch.bfloat16)
        tensor = torch.from_numpy(a.copy()).to(self.device)
        if a.flags.c_contiguous or min(a.strides) <= 0:
            return tensor
        return tensor.new_empty_strided(a.shape, [s // a.itemsize for s in a.strides]).copy_(tensor)

    def numpy(self, a):
        import torch

        assert a.device.type == self.device
        if a.dtype == torch.bfloat16:
            return self.numpy(a.float()).astype(ml_dtypes.bfloat16)
        return a.numpy(force=True)

    @staticmethod
    def _grad(value, inputs, upstream=None, again=False):
        import torch

        if not value.requires_grad:
            return [torch.zeros_like(x) for x in inputs]
        if upstream is None:
            value = value.sum()
        options = {"create_graph": again, "materialize_grads": True}
        return list(torch.autograd.grad(value, inputs, upstream, **options))

    def _first_order(self, function, x, /, **keywords):
        value = self.call(function, x.requires_grad_(), **keywords)
        return [value, *self._grad(value, [x])]

    def _second_order(self, function, x, /, **keywords):
        first = self._first_order(function, x, **keywords)
        return [*first, *self._hessian_times(function, x, vector=None, **keywords)]

    def _pull_back(self, function, x, /, by, upstream, **keywords):
        inputs = [a.requires_grad_() for a in (x, *(keywords[name] for name in by))]
        return self._grad(self.call(function, x, **keywords), inputs, upstream)

    def _hessian_times(self, function, x, /, vector, **keywords):
        value = self.call(function, x.requires_grad_(), **keywords)
        return self._grad(self._grad(value, [x], again=True)[0], [x], vector)


@dataclass(frozen=True)
class Jax(Autodiff):
    jit: bool = False
    platform: str = "cpu"

    def array(self, a):
        import jax

        return jax.device_put(a, jax.devices(self.platform)[0])

    @contextmanager
    def active(self, x):
        import jax

        # A GPU runs the formula where a CPU calls a kernel, so that is what "xla" tests.
        formula = mock.patch("xploss._backends.jax.host.stays_here", return_value=False)
        lowering = formula if self.path == "xla" else nullcontext()
        with super().active(x), jax.enable_x64(x.dtype == np.float64), lowering:
            yield

    def _staged(self, program, function, x, keywords):
        if not self.jit:
            return program(function, x, **keywords)
        arrays = {k: v for k, v in keywords.items() if hasattr(v, "shape")}
        static = tuple((k, v) for k, v in keywords.items() if k not in arrays)
        return _jitted(program, function, static)(x, **arrays)

    def _first_order(self, function, x, /, **keywords):
        import jax

        value, pull_back = jax.vjp(partial(self.call, function, **keywords), x)
        return [value, *pull_back(np.ones(value.shape, value.dtype))]

    def _second_order(self, function, x, /, **keywords):
        import jax

        first = partial(self._first_order, function, **keywords)
        _, pull_back, value_and_grad = jax.vjp(lambda x: ((p := first(x))[1], p), x, has_aux=True)
        return [*value_and_grad, *pull_back(np.ones(x.shape, x.dtype))]

    def _pull_back(self, function, x, /, by, upstream, **keywords):
        import jax

        def value(x, *others):
            return self.call(function, x, **keywords | dict(zip(by, others, strict=True)))

        return jax.vjp(value, x, *(keywords[name] for name in by))[1](upstream)

    def _hessian_times(self, function, x, /, vector, **keywords):
        import jax

        grad = jax.grad(lambda x: self.call(function, x, **keywords).sum())
        return [jax.jvp(grad, (x,), (vector,))[1]]


@cache
def _jitted(program, function, static):
    import jax

    return jax.jit(partial(program, function, **dict(static)))


NUMPY_PORTABLE = Backend("numpy-portable", "numpy", "portable", "portable")
NUMPY_FUSED = Backend("numpy-fused", "numpy", "fused", "numba")
STRICT = Strict("strict", "numpy", "fused", "portable")
TORCH_PORTABLE = Torch("torch-portable", "torch", "portable", "portable")
TORCH_FUSED = Torch("torch-fused", "torch", "fused", "numba")
CUDA_PORTABLE = Torch("cuda-portable", "cuda", "portable", "portable", raises=False, device="cuda")
CUDA_FUSED = Torch("cuda-fused", "cuda", "fused", "triton", raises=False, device="cuda")
JAX_EAGER = Jax("jax", "jax", "portable", "xla")
JAX_JIT = Jax("jax-jit", "jax", "fused", "xla", raises=False, jit=True)
JAX_KERNELS = Jax("jax-kernels", "jax", "auto", "numba", raises=False, jit=True)
"""For 64 elements or more, and functions that do not sort."""
JAX_CUDA = Jax("jax-cuda", "cuda", "auto", "xla", raises=False, jit=True, platform="gpu")

NUMPY = (NUMPY_PORTABLE, NUMPY_FUSED)
TORCH = (TORCH_PORTABLE, TORCH_FUSED, CUDA_PORTABLE, CUDA_FUSED)
JAX = (JAX_JIT, JAX_CUDA)
AUTODIFF = (*TORCH, *JAX)
MAIN = (*NUMPY, *AUTODIFF)
"""Eager JAX is left out: it runs the same programs as `JAX_JIT`, for three times the compiling."""
LIBRARIES = (NUMPY_PORTABLE, STRICT, TORCH_PORTABLE, JAX_EAGER)
"""One eager backend for each array library, for behaviour that comes before any kernel."""


def on(*backends):
    """Runs a test with each of `backends` as its `backend` argument, in that one's suite."""
    marked = [pytest.param(b, id=b.name, marks=getattr(pytest.mark, b.suite)) for b in backends]
    return pytest.mark.parametrize("backend", marked)

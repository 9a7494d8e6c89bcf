"""What the cases are made of. Most are written once, against the array API, for both frameworks."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

SHAPE = (4, 6)


class Case(NamedTuple):
    name: str
    build: Callable
    """From a `Kit` to the function."""
    inputs: Callable
    """From a NumPy generator to the arguments."""
    dtype: str = "float32"
    frameworks: tuple[str, ...] = ("torch", "jax")
    fixed_dtype: bool = False
    """Whether the function refuses any other dtype."""

    def arguments(self, kit, seed, dtype=None):
        """The same numbers in every `dtype`, which are those that the case's own can hold."""
        drawn = self.inputs(np.random.default_rng(seed))
        arrays = [kit.array(np.asarray(x), self.dtype) for x in drawn]
        return [kit.cast(x, dtype) if dtype and "float" in str(x.dtype) else x for x in arrays]

    def function(self, kit):
        function = self.build(kit)

        def strict(*args):
            if not str(args[0].dtype).endswith(self.dtype):
                raise TypeError(f"this kernel takes {self.dtype} only")
            return function(*args)

        return strict if self.fixed_dtype else function


class TorchKit:
    name = "torch"

    def __init__(self):
        import array_api_compat.torch
        import torch

        self.torch, self.xp, self.nn = torch, array_api_compat.torch, torch.nn.functional
        self.detach, self.sigmoid, self.erf = torch.detach, torch.sigmoid, torch.erf

    def array(self, x, dtype):
        tensor = self.torch.from_numpy(x)
        return self.cast(tensor, dtype) if x.dtype.kind == "f" else tensor

    def cast(self, x, dtype):
        return x.to(getattr(self.torch, dtype))

    def softmax(self, x):
        return self.torch.softmax(x, -1)

    def custom(self, forward, backward):
        """`forward`, with ``backward(upstream, *args)`` giving a gradient for each argument."""

        class Custom(self.torch.autograd.Function):
            @staticmethod
            def forward(ctx, *args):
                ctx.save_for_backward(*args)
                return forward(*args)

            @staticmethod
            def backward(ctx, *upstream):
                return backward(*upstream, *ctx.saved_tensors)

        return Custom.apply


class JaxKit:
    name = "jax"

    def __init__(self):
        import jax

        self.jax, self.xp, self.nn = jax, jax.numpy, jax.nn
        self.detach, self.sigmoid, self.erf = jax.lax.stop_gradient, jax.nn.sigmoid, jax.lax.erf
        self.softmax = jax.nn.softmax

    def array(self, x, dtype):
        return self.xp.asarray(x.astype(self.xp.dtype(dtype)) if x.dtype.kind == "f" else x)

    def cast(self, x, dtype):
        return x.astype(dtype)

    def custom(self, forward, backward):
        def pull(args, upstream):
            slopes = backward(*(upstream if isinstance(upstream, tuple) else (upstream,)), *args)
            slopes = slopes if isinstance(slopes, tuple) else (slopes,)
            return tuple(
                g if g is None else g.astype(x.dtype) for g, x in zip(slopes, args, strict=True)
            )

        function = self.jax.custom_vjp(lambda *args: forward(*args))
        function.defvjp(lambda *args: (forward(*args), args), pull)
        return function


@cache
def kit(framework):
    return {"torch": TorchKit, "jax": JaxKit}[framework]()


def one(rng):
    return [rng.normal(size=SHAPE)]


def two(rng):
    return [*one(rng), *one(rng)]


def positive(rng):
    return [rng.uniform(0.2, 3, SHAPE)]


def labelled(rng):
    return [*one(rng), rng.integers(SHAPE[-1], size=SHAPE[0])]


def binary(rng):
    return [*one(rng), rng.integers(2, size=SHAPE).astype(float)]


def scaled(inputs, factor=1.0, offset=0.0):
    return lambda rng: [x * factor + offset if x.dtype.kind == "f" else x for x in inputs(rng)]


def collector(cases):
    """A decorator that lists a function of a kit as a case."""

    def case(inputs, **details):
        def add(build):
            cases.append(Case(build.__name__.replace("_", " "), build, inputs, **details))
            return build

        return add

    return case


def by_error(k, value, slope):
    """A mean of ``value(prediction - target)``, whose backward uses `slope`."""

    def backward(upstream, p, t):
        g = upstream * slope(p - t) / np.prod(p.shape).item()
        return g, -g

    return k.custom(lambda p, t: k.xp.mean(value(p - t)), backward)


def pointwise(k, value, slope):
    return k.custom(value, lambda upstream, x: upstream * slope(x))


def one_hot(k, labels, like):
    return k.xp.astype(labels[:, None] == k.xp.arange(like.shape[-1]), like.dtype)


def log_softmax(k, x):
    x = x - k.detach(k.xp.max(x, axis=-1, keepdims=True))
    return x - k.xp.log(k.xp.sum(k.xp.exp(x), axis=-1, keepdims=True))

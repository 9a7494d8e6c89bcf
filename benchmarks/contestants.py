"""Turns xploss or a peer into something to call, on its own library's copy of the inputs."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import torch

import xploss
from benchmarks.inputs import takes_prediction
from benchmarks.peers import peers_of
from benchmarks.plan import Work
from xploss._core.registry import REGISTRY

Function: TypeAlias = Callable[..., Any]
Tensors: TypeAlias = tuple[torch.Tensor, ...]

NEEDS = {"jax-jit": ("jax", "optax"), "sklearn": ("sklearn",), "liger": ("liger_kernel",)}
"""What an interface or a rival needs beyond NumPy and torch."""


class Contestant(NamedTuple):
    run: Callable[[], tuple[Any, ...]]
    """Returns the value, and the gradient if the work asks for it."""
    wait: Callable[[Any], Any] | None = None
    """Blocks until results are ready, for a library that torch's streams cannot see."""
    restore: Callable[[], Any] | None = None
    """Puts back the inputs that `run` overwrites."""
    planned_bytes: Callable[[], int] | None = None
    """The memory that the compiler says a run takes."""


def available(name: str, device: str) -> bool:
    """Whether an interface or a rival is installed, and can use `device`."""
    if not all(find_spec(module) for module in NEEDS.get(name, ())):
        return False
    if name == "jax-jit" and device == "cuda":
        return bool(import_module("jax").default_backend() == "gpu")
    return device == {"numpy": "cpu", "sklearn": "cpu", "liger": "cuda"}.get(name, device)


def _numpy(function: Function, work: Work, data: Tensors) -> Contestant:
    arrays = [x.numpy().copy() for x in data]
    if work.gradient:
        return Contestant(partial(xploss.value_and_grad(function), *arrays))
    return Contestant(lambda: (function(*arrays),))


def _torch(function: Function, work: Work, data: Tensors) -> Contestant:
    first, *rest = data
    first = first.detach().requires_grad_(work.gradient)

    def run() -> tuple[Any, ...]:
        value = function(first, *rest)
        if not work.gradient:
            return (value,)
        return value, *torch.autograd.grad(value.sum() if value.ndim else value, first)

    return Contestant(run)


def _torch_compiled(function: Function, work: Work, data: Tensors) -> Contestant:
    return _torch(torch.compile(function, dynamic=False, fullgraph=True), work, data)


def _liger(function: Function, work: Work, data: Tensors) -> Contestant:
    """Liger leaves the gradient in the logits, and data near 0 would run too fast."""
    logits = data[0].clone()
    contestant = _torch(function, work, (logits, *data[1:]))
    return contestant._replace(restore=lambda: logits.copy_(data[0]))


def _jax(function: Function, work: Work, data: Tensors) -> Contestant:
    import jax

    def step(first: Any, *rest: Any) -> tuple[Any, ...]:
        if not work.gradient:
            return (function(first, *rest),)
        value, pull_back = jax.vjp(lambda x: function(x, *rest), first)
        return value, *pull_back(jax.numpy.ones_like(value))

    def planned_bytes() -> int:
        analysis = jitted.lower(*arrays).compile().memory_analysis()
        return int(analysis.temp_size_in_bytes + analysis.output_size_in_bytes)

    narrow = (x if x.is_floating_point() else x.int() for x in data)
    arrays = [jax.numpy.from_dlpack(x).copy() for x in narrow]
    jitted = jax.jit(step)
    return Contestant(partial(jitted, *arrays), jax.block_until_ready, None, planned_bytes)


_BUILDERS = {
    "numpy": _numpy,
    "sklearn": _numpy,
    "torch": _torch,
    "torch-compiled": _torch_compiled,
    "liger": _liger,
    "jax-jit": _jax,
}
_LIBRARIES = {
    # rival: the column of `Peers`, its namespace, and the textbook formula's namespace
    "torch": ("torch", "torch.nn.functional", "torch"),
    "torch-compiled": ("torch", "torch.nn.functional", "torch"),
    "jax-jit": ("optax", "optax.losses", "jax.numpy"),
    "sklearn": ("sklearn", "sklearn.metrics", None),
    "liger": ("liger", "liger_kernel.transformers.functional", None),
}


def ours(interface: str, work: Work, data: Tensors) -> Contestant:
    function = REGISTRY[work.loss].function
    public = (lambda p, t: function(p, target=t)) if takes_prediction(work.loss) else function
    return _BUILDERS[interface](public, work, data)


def _portable(interface: str, work: Work, data: Tensors) -> Contestant:
    contestant = ours(interface, work, data)
    return contestant._replace(run=xploss.engine("portable")(contestant.run))


def peer(rival: str, work: Work, data: Tensors) -> tuple[str, Contestant] | None:
    """The label and the contestant for `rival`, or None if it has nothing for this work."""
    peers, (column, namespace, fallback) = peers_of(work.loss), _LIBRARIES[rival]
    spelling = getattr(peers, column)
    label = f"{column}, jit" if rival == "jax-jit" else rival
    if spelling is None:
        if fallback is None:
            return None
        if peers.textbook is None:
            return f"own formula, {rival}", _portable(rival, work, data)
        label, spelling, namespace = f"textbook, {rival}", peers.textbook, fallback
    return label, _BUILDERS[rival](partial(spelling, import_module(namespace)), work, data)


def reference(work: Work, data: Tensors) -> Tensors:
    """The value and gradient in float64."""
    wide = tuple(x.double() if x.is_floating_point() else x for x in data)
    textbook = peers_of(work.loss).textbook
    if textbook is None:
        contestant = _portable("torch", work, wide)
    else:
        contestant = _torch(partial(textbook, torch), work, wide)
    return tuple(x.detach() for x in contestant.run())

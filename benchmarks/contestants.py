"""Turns xploss or a peer into something to call, on its own library's copy of the inputs."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

import xploss
from benchmarks.inputs import FUNCTIONS, has_rows, is_loss, names
from benchmarks.peers import Peers, peers_of
from benchmarks.plan import IGNORED, LAYERS, LINEAR, Work

Function: TypeAlias = Callable[..., Any]
Tensors: TypeAlias = tuple[torch.Tensor, ...]

os.environ.setdefault("KERAS_BACKEND", "torch")

NEEDS = {
    "jax-jit": ("jax", "optax"),
    "jax": ("jax", "optax"),
    "keras": ("keras",),
    "sklearn": ("sklearn",),
    "liger": ("liger_kernel",),
}
"""What an interface or a rival needs beyond NumPy and torch."""
_BLOCK = 2**26
"""The most logits that the float64 reference holds at once."""


class Contestant(NamedTuple):
    run: Callable[[], tuple[Any, ...]]
    """Returns the value, and the gradients that the work asks for."""
    wait: Callable[[Any], Any] | None = None
    """Blocks until results are ready, for a library that torch's streams cannot see."""
    restore: Callable[[], Any] | None = None
    """Puts back the inputs that `run` overwrites."""
    planned_bytes: Callable[[], int] | None = None
    """The memory that the compiler says a run takes."""


def available(name: str, device: str) -> bool:
    """Whether an interface or a rival is installed, and can use `device`."""
    name = LAYERS[name][0] if name in LAYERS else name
    if not all(find_spec(module) for module in NEEDS.get(name, ())):
        return False
    if name == "torch-chunked":
        return device == "cpu" and hasattr(torch.nn, "LinearCrossEntropyOptions")
    if name.startswith("jax") and device == "cuda":
        return bool(import_module("jax").default_backend() == "gpu")
    return device == {"numpy": "cpu", "sklearn": "cpu", "liger": "cuda"}.get(name, device)


def _numpy(function: Function, work: Work, data: Tensors) -> Contestant:
    arrays = [x.numpy().copy() for x in data]
    if work.strided:
        arrays[:2] = (np.repeat(x, 2, -1)[..., ::2] for x in arrays[:2])
    if work.differentiated == 2:
        both = xploss.value_and_grad(function, argnums=(0, 1))

        def run() -> tuple[Any, ...]:
            value, gradients = both(*arrays)
            return value, *gradients

        return Contestant(run)
    if work.gradient:
        return Contestant(partial(xploss.value_and_grad(function), *arrays))
    return Contestant(lambda: (function(*arrays),))


def _torch(function: Function, work: Work, data: Tensors) -> Contestant:
    if work.strided:
        data = (*(x.repeat_interleave(2, -1)[..., ::2] for x in data[:2]), *data[2:])
    leaves = [x.detach().requires_grad_() for x in data[: work.differentiated]]
    rest = data[work.differentiated :]

    def run() -> tuple[Any, ...]:
        value = function(*leaves, *rest)
        if not work.gradient:
            return (value,)
        return value, *torch.autograd.grad(value.sum() if value.ndim else value, leaves)

    return Contestant(run)


def _torch_compiled(function: Function, work: Work, data: Tensors) -> Contestant:
    return _torch(torch.compile(function, dynamic=False), work, data)


def _liger(function: Function, work: Work, data: Tensors) -> Contestant:
    """Liger leaves the gradient in the logits, and data near 0 would run too fast."""
    if work.loss == LINEAR:
        return _torch(function, work, data)
    logits = data[0].clone()
    contestant = _torch(function, work, (logits, *data[1:]))
    return contestant._replace(restore=lambda: logits.copy_(data[0]))


def _jax(function: Function, work: Work, data: Tensors, jit: bool = True) -> Contestant:
    import jax

    def step(*inputs: Any) -> tuple[Any, ...]:
        if not work.gradient:
            return (function(*inputs),)
        leaves, rest = inputs[: work.differentiated], inputs[work.differentiated :]
        value, pull_back = jax.vjp(lambda *xs: function(*xs, *rest), *leaves)
        return value, *pull_back(jax.numpy.ones_like(value))

    def planned_bytes() -> int:
        analysis = jitted.lower(*arrays).compile().memory_analysis()
        return int(analysis.temp_size_in_bytes + analysis.output_size_in_bytes)

    narrow = (x.int() if x.dtype == torch.int64 else x for x in data)
    arrays = [jax.numpy.from_dlpack(x).copy() for x in narrow]
    if not jit:
        return Contestant(partial(step, *arrays), jax.block_until_ready)
    jitted = jax.jit(step)
    return Contestant(partial(jitted, *arrays), jax.block_until_ready, None, planned_bytes)


_BUILDERS = {
    "numpy": _numpy,
    "sklearn": _numpy,
    "torch": _torch,
    "torch-compiled": _torch_compiled,
    "torch-chunked": _torch,
    "liger": _liger,
    "keras": _torch,
    "jax-jit": _jax,
    "jax": partial(_jax, jit=False),
}
_LIBRARIES = {
    # rival: the column of `Peers`, its namespace, and the textbook formula's namespace
    "torch": ("torch", "torch.nn.functional", "torch"),
    "torch-compiled": ("torch", "torch.nn.functional", "torch"),
    "torch-chunked": ("chunked", "torch.nn", None),
    "jax-jit": ("optax", "optax.losses", "jax.numpy"),
    "jax": ("optax", "optax.losses", "jax.numpy"),
    "keras": ("keras", "keras.losses", None),
    "sklearn": ("sklearn", "sklearn.metrics", None),
    "liger": ("liger", "liger_kernel.transformers.functional", None),
}


def _reduced(spelling: Function, column: str, work: Work) -> Function:
    """`spelling` with the work's weights, mask and reduction, as its users would write them."""
    if column == "sklearn" and work.weighted:
        return lambda p, t, weight: spelling(p, t, sample_weight=weight)
    if not is_loss(work.loss) or column not in ("textbook", "torch", "optax"):
        return spelling
    if column == "torch":
        spelling = partial(spelling, reduction="none" if work.selective else work.reduction)
        if not work.selective:
            return spelling
    count, axis = (
        len(names(work)) - work.weighted - work.masked,
        (work.axis,) * (work.axis is not None),
    )

    def reduced(*arrays: Any) -> Any:
        terms, factors = spelling(*arrays[:count]), arrays[count:]
        if factors:
            weight = factors[0] * factors[1] if len(factors) == 2 else factors[0]
            terms = terms * weight
        if work.reduction == "none":
            return terms
        if work.reduction == "sum":
            return terms.sum(*axis)
        return terms.sum(*axis) / weight.sum(*axis) if factors else terms.mean(*axis)

    return reduced


def offers(rival: str, work: Work) -> bool:
    """Whether `rival`'s own library has this work."""
    column, mean = _LIBRARIES[rival][0], work.reduction == "mean" and not work.masked
    able = {
        "sklearn": mean and not work.gradient and len(work.shape) == 1 + has_rows(work.loss),
        "keras": mean and not work.selective and work.dtype == "float32",
        "liger": mean and not work.selective and not work.soft,
    }
    if work.weighted and not is_loss(work.loss) and column != "sklearn":
        return False
    return getattr(peers_of(work.loss), column) is not None and able.get(column, True)


def _spelt(rival: str, work: Work, namespace: str, **setting: int) -> Function:
    column = _LIBRARIES[rival][0]
    if work.class_axis != -1 and column == "optax":  # torch takes axis 1 for the classes anyway
        setting["axis"] = work.class_axis
    spelling = getattr(peers_of(work.loss), column)
    return _reduced(partial(spelling, import_module(namespace), **setting), column, work)


def ours(interface: str, work: Work, data: Tensors) -> Contestant:
    if interface in LAYERS:
        rival = LAYERS[interface][0]
        namespace = interface + ".functional" * (rival == "torch")
        return _BUILDERS[rival](_spelt(rival, work, namespace), work, data)
    defaults = Work._field_defaults
    keywords = {k: getattr(work, k) for k in ("class_axis", "reduction", "axis")}
    keywords = {k: value for k, value in keywords.items() if value != defaults[k]}
    function, given = FUNCTIONS[work.loss], names(work)
    keywords |= peers_of(work.loss).options
    if given == ["prediction", "target"] and not keywords:
        return _BUILDERS[interface](lambda p, t: function(p, target=t), work, data)

    def public(*arrays: Any) -> Any:
        return function(**dict(zip(given, arrays, strict=True)), **keywords)

    return _BUILDERS[interface](public, work, data)


def _portable(interface: str, work: Work, data: Tensors) -> Contestant:
    contestant = ours(interface, work, data)
    return contestant._replace(run=xploss.engine("portable")(contestant.run))


def peer(rival: str, work: Work, data: Tensors, **setting: int) -> tuple[str, Contestant] | None:
    """The label and the contestant for `rival`, or None if it has nothing for this work."""
    peers, (_, namespace, fallback) = peers_of(work.loss), _LIBRARIES[rival]
    if offers(rival, work):
        label = {"jax-jit": "optax, jit", "jax": "optax"}.get(rival, rival)
        label += "".join(f", {keyword}={value}" for keyword, value in setting.items())
        function = _spelt(rival, work, namespace, **setting)
    elif fallback is None or (work.weighted and not is_loss(work.loss)):
        return None
    elif peers.textbook is None:
        return None if peers != Peers() else (f"own formula, {rival}", _portable(rival, work, data))
    else:
        label = f"textbook, {rival}"
        function = _reduced(partial(peers.textbook, import_module(fallback)), "textbook", work)
    return label, _BUILDERS[rival](function, work, data)


def variants(rival: str, work: Work, data: Tensors) -> dict[str, Contestant]:
    """`rival` at its defaults, and at each setting that may be faster."""
    settings = [
        {keyword: value}
        for name, keyword, values in peers_of(work.loss).settings
        for value in values
        if name == rival
    ]
    return dict(filter(None, (peer(rival, work, data, **one) for one in ({}, *settings))))


def products(data: Tensors) -> Contestant:
    """The three matrix products that a linear loss needs, on the tokens that count."""
    hidden, projection = data[0][data[2] != IGNORED], data[1]

    def run() -> tuple[Any, ...]:
        logits = hidden @ projection.T
        return logits @ projection, logits.T @ hidden

    return Contestant(run)


def _in_blocks(textbook: Function, work: Work, data: Tensors) -> Tensors:
    """A mean over labels, a block of rows at a time: all logits in float64 may not fit."""
    first, *shared, labels = data
    rows = first.movedim(work.class_axis, -1)
    shape, rows, labels = rows.shape, rows.flatten(0, -2), labels.flatten()
    shared = [x.double() for x in shared]
    value, slope = (
        rows.new_zeros((), dtype=torch.float64),
        torch.zeros_like(rows, dtype=torch.float64),
    )
    totals = [torch.zeros_like(x) for x in shared]
    kept = (labels != IGNORED).nonzero()[:, 0]
    for block in kept.split(max(_BLOCK // work.shape[work.class_axis], 1)):
        inputs = (rows[block].double(), *shared, labels[block])
        results = _torch(textbook, work, inputs).run()
        part, slope[block], *others = (x.detach() * (len(block) / len(kept)) for x in results)
        value += part
        totals = [total + other for total, other in zip(totals, others, strict=True)]
    return value, slope.view(shape).movedim(-1, work.class_axis), *totals


def reference(work: Work, data: Tensors) -> Tensors:
    """The value and gradients in float64."""
    textbook = peers_of(work.loss).textbook
    if textbook and work.weighted and not is_loss(work.loss):
        textbook = None
    function = textbook and _reduced(partial(textbook, torch), "textbook", work)
    plain = Work(work.loss, work.shape, work.dtype, True, work.class_axis, work.ignored)
    if function and work == plain and is_loss(work.loss) and not data[-1].is_floating_point():
        return _in_blocks(function, work, data)
    work = work._replace(strided=False)
    wide = tuple(x.double() if x.is_floating_point() else x for x in data)
    if textbook is None:
        contestant = _portable("torch", work, wide)
    else:
        contestant = _torch(function, work, wide)
    return tuple(x.detach() for x in contestant.run())

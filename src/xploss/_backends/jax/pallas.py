"""Sweeps long rows of logits in one Pallas kernel, generated from the recorded graph.

XLA reads the logits from a GPU's memory once for each reduction. Here one program takes a row
through all its passes, so the later ones can find it in the cache. Reductions over the batch
stay with XLA, before the kernel or after it.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from xploss._compiler.graph import REDUCTIONS, Node, ordered, reduces_batch, rewrite, source
from xploss._compiler.interpret import interpret
from xploss._compiler.record import record
from xploss._core.call import ENTRIES, ROW, Axes, Call, Frame, Space, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.kernel import Pass, per_row, row_passes

WANTED = Wanted(slopes=("prediction",))
"""What the kernel is for. Other outputs stay with XLA."""

_PLATFORM = "cuda"
_FEWEST_CLASSES = 32_000  # the shortest rows on which a kernel was measured to win
_FEWEST_ROWS = 128  # about one for each multiprocessor
_BLOCK, _WARPS = 8192, 32
_FOLDS = {"sum": (0.0, jnp.add, jnp.sum), "max": (-math.inf, jnp.maximum, jnp.max)}


def _one_gpu() -> bool:
    """Whether the only device is a GPU that Triton supports.

    With several, `jit` may shard an array whose type shows no mesh, as under `in_shardings`.
    XLA would then gather all the logits onto every device to feed the kernel.
    """
    device, *others = jax.devices()
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not others and major.isdigit() and int(major) >= 8


def suits(call: Call, operands: Mapping[str, Array]) -> bool:
    """Whether `call` is a softmax loss whose value and gradient a kernel gives sooner."""
    frame = call.frame
    if frame.roles[-1:] != (ROW,) or not all(isinstance(n, int) for n in frame.shape):
        return False
    rows, classes = math.prod(frame.shape[:-1]), frame.shape[-1]
    return (
        classes >= _FEWEST_CLASSES
        and classes % 8 == 0  # or rows are not aligned for 16-byte loads, and XLA wins
        and rows >= _FEWEST_ROWS
        and rows * classes < 2**31
        and call.dtype == "float32"
        and "prediction" in operands
        and _one_gpu()
        and find_spec("jax.experimental.pallas.triton") is not None  # JAX 0.12 has dropped it
        and all(jax.typeof(x).sharding.mesh.empty for x in operands.values())
        and {"max", "exp"} <= {node.op for node in ordered(record(call, WANTED).simplified)}
    )


def evaluate(
    call: Call, space: Space, stored: Values, values: Values, otherwise: Callable[[], list[Array]]
) -> list[Array]:
    """The outputs of `WANTED`. `stored` is `values` before 16-bit floats were widened.

    A process with a GPU can still compile for its CPU, and then gets `otherwise`.
    """
    swept = partial(_swept, call, space, stored, values)
    return list(jax.lax.platform_dependent(**{_PLATFORM: swept}, default=otherwise))


def _swept(call: Call, space: Space, stored: Values, values: Values) -> list[Array]:
    frame, dtype = call.frame, stored["prediction"].dtype
    _, slope = roots = record(call, WANTED).simplified
    # The upstream gradient comes later. float16 would underflow without its scale, and one
    # that differs between rows costs XLA a sweep anyway: it then writes the slope in that sweep.
    writes_slope = dtype != jnp.float16 and not frame.extent(frame.result)
    results = [n for n in ordered(roots) if n.op in (*REDUCTIONS, "pick") and not reduces_batch(n)]
    results += [slope] * writes_slope

    def given(node: Node) -> bool:
        return node.op == "input" or reduces_batch(node)

    leaves = list(filter(given, ordered(results, given)))
    known = dict(zip(leaves, interpret(leaves, space, values), strict=True))
    inputs = {leaf: source(str(i), leaf.kind, leaf.span & ROW) for i, leaf in enumerate(leaves)}
    arrays = {inputs[n]: _as_rows(frame, stored.get(n.detail, known[n]), n) for n in leaves}
    renamed = rewrite(results, lambda node, _: inputs.get(node), given)
    found = _launch(space, frame, arrays, renamed, dtype)
    for node, x in zip(results, found, strict=True):
        known[node] = x.reshape(frame.aligned(node.span | ENTRIES)).astype(call.dtype)
    return interpret(roots, space, values, known)


def _as_rows(frame: Frame, x: Array, node: Node) -> Array:
    """`x` as a matrix, with a row for each entry or one row for all."""
    width = 1 if per_row(node) else frame.shape[-1]
    entries = frame.shape[:-1] if math.prod(x.shape[:-1]) > 1 else x.shape[:-1]
    return jnp.broadcast_to(x, (*entries, width)).reshape(-1, width)


def _launch(
    space: Space, frame: Frame, inputs: dict[Node, Array], results: list[Node], dtype: Any
) -> list[Array]:
    """Run one program for each row. Pallas widens its offsets if `vmap` makes the arrays huge."""
    from jax.experimental import pallas as pl  # slow to import, and of no use without a GPU
    from jax.experimental.pallas import triton

    def spec(x: Any) -> Any:
        shared = x.shape[0] == 1
        return pl.BlockSpec((None, x.shape[1]), lambda row: (0 if shared else row, 0))

    rows, classes = math.prod(frame.shape[:-1]), frame.shape[-1]
    narrow = jax.ShapeDtypeStruct((rows, 1), jnp.float32)
    wide = jax.ShapeDtypeStruct((rows, classes), dtype)
    outputs = [narrow if per_row(node) else wide for node in results]
    launch = pl.pallas_call(
        partial(_kernel, space, list(inputs), results, classes),
        out_shape=outputs,
        grid=(rows,),
        in_specs=[spec(x) for x in inputs.values()],
        out_specs=[spec(x) for x in outputs],
        compiler_params=triton.CompilerParams(num_warps=_WARPS, num_stages=1),
        name="xploss_rows",
    )
    return list(launch(*inputs.values()))


class _Classes(NamedTuple):
    """What is left of `Axes` for some classes of a row, once reductions and picks are known."""

    positions: Array

    def one_hot(self, label: Array) -> Array:
        return self.positions == label


def _widened(x: Array) -> Array:
    return x.astype(jnp.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _kernel(
    space: Space, inputs: list[Node], results: list[Node], classes: int, *refs: Any
) -> None:
    """One row. `refs` has that row of each input, and then of each result."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton

    sources, sinks = dict(zip(inputs, refs, strict=False)), refs[len(inputs) :]
    known = {node: _widened(ref[0]) for node, ref in sources.items() if per_row(node)}
    # Soft targets and class weights bring more sums, which would spill out of the registers.
    width = _BLOCK if len(sources) - len(known) == 1 else _BLOCK // 2

    def at(positions: Array, read: Callable[[Any], Array], roots: list[Node]) -> list[Array]:
        values = {n.detail: _widened(read(ref)) for n, ref in sources.items() if not per_row(n)}
        return interpret(roots, space._replace(row=cast(Axes, _Classes(positions))), values, known)

    def pick(x: Node, label: Node) -> list[Array]:
        position = jnp.clip(known[label], 0, classes - 1)
        return at(position, lambda ref: ref[position], [x])

    def settle(roots: list[Node]) -> None:
        for node in ordered(roots, known.__contains__):
            if per_row(node) and node not in known:
                picks = node.op == "pick"
                (known[node],) = pick(*node.args) if picks else interpret([node], space, {}, known)

    def step(sweep: Pass, block: Array, totals: list[Array]) -> list[Array]:
        window = pl.ds(block * width, width)
        positions = block * width + jnp.arange(width, dtype=jnp.int32)
        inside = positions < classes
        roots = sweep.roots()
        terms = at(positions, lambda ref: triton.load(ref.at[window], mask=inside, other=0), roots)
        for (port, _), x in zip(sweep.stores, terms[len(totals) :], strict=True):
            triton.store(sinks[port].at[window], x.astype(sinks[port].dtype), mask=inside)
        return [
            jnp.where(inside, _FOLDS[node.op][1](total, term), total)
            for node, total, term in zip(sweep.reductions, totals, terms, strict=False)
        ]

    for sweep in row_passes(results, [not per_row(node) for node in results]):
        settle(sweep.needs)
        totals = [jnp.full(width, _FOLDS[node.op][0], jnp.float32) for node in sweep.reductions]
        totals = jax.lax.fori_loop(0, pl.cdiv(classes, width), partial(step, sweep), totals)
        for node, total in zip(sweep.reductions, totals, strict=True):
            known[node] = _FOLDS[node.op][2](total)
    for node, sink in zip(results, sinks, strict=True):
        if per_row(node):
            settle([node])
            sink[0] = known[node]

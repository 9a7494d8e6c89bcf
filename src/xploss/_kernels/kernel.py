"""What a kernel computes, in terms that both devices compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xploss._compiler.elementary import expand
from xploss._compiler.graph import REDUCTIONS, Node, apply, listing, ordered, rewrite, source
from xploss._compiler.stages import Stage
from xploss._core.call import ROW

STRIDED = 2
"""A port's stride is compiled in as 0 or 1, or as this if it is anything else."""


class Port(NamedTuple):
    """An array that a kernel reads or writes."""

    dtype: str
    wide: bool
    """Whether it has a value for each element of a row, and not just one for the row."""
    inner: int
    lane: int
    total: str | None = None
    """The reduction that leaves one value for each part, if it is written that way."""


class Pass(NamedTuple):
    """One loop along a tile's rows."""

    reductions: list[Node]
    stores: list[tuple[int, Node]]
    needs: list[Node]
    """The per-row values that the loop reads."""

    def roots(self) -> list[Node]:
        """What the loop computes for each element."""
        return [node.args[0] for node in self.reductions] + [node for _, node in self.stores]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Port `i` receives ``results[i]``; the other ports are read.

    An input node's `detail` is its port, or past the ports, its place among the `numbers`.
    """

    dtype: str
    ports: tuple[Port, ...]
    numbers: tuple[str, ...]
    """The kind of each number that is passed by value."""
    results: list[Node]
    outer_rank: int
    guard: int | None
    """A port that holds one value. If that is 1, the kernel does nothing."""
    in_place: bool
    """Whether a result may share its memory with an input. Then only the last pass may write."""

    def describe(self) -> str:
        head = (self.dtype, *self.ports, self.numbers, self.outer_rank, self.guard, self.in_place)
        return "\n".join([*map(str, head), listing(self.results)])

    def lowered(self, **how: bool) -> tuple[list[Pass], list[tuple[int, Node]]]:
        """The passes in order, then the results that have one value for each row.

        `how` is for `expand`.
        """
        results = expand(self.results, self.dtype, **how)
        passes = row_passes(results, [port.wide for port in self.ports], late=self.in_place)
        # Picked elements are read first: a result may overwrite them, and a GPU then has them
        # by the time that a row's sums are known.
        picks = [node for node in ordered(results) if node.op == "pick"]
        for one in passes[:1]:
            one.needs.extend(p for p in picks if not any(n.op in REDUCTIONS for n in ordered([p])))
        narrow = [(port, node) for port, node in enumerate(results) if not self.ports[port].wide]
        return passes, narrow


def row_passes(results: list[Node], wide: Sequence[bool], late: bool = False) -> list[Pass]:
    """One loop for each depth of reduction. The results that are `wide` are stored in them.

    Each is stored as soon as it is known, or with `late`, once all are.
    """
    depth: dict[Node, int] = {}
    passes: dict[int, Pass] = {}
    for node in ordered(results):
        depth[node] = max((depth[arg] for arg in node.args), default=0)
        if node.op in REDUCTIONS:
            passes.setdefault(depth[node], Pass([], [], [])).reductions.append(node)
            depth[node] += 1
    for port, node in enumerate(results):
        if wide[port]:
            level = max(depth[result] for result in results) if late else depth[node]
            passes.setdefault(level, Pass([], [], [])).stores.append((port, node))
    for one in passes.values():
        below = ordered(one.roots(), per_row)
        one.needs.extend(node for node in below if per_row(node) and node.op != "constant")
    return [passes[level] for level in sorted(passes)]


def per_row(node: Node) -> bool:
    return not node.span & ROW


@cache
def kernel(
    stage: Stage,
    dtype: str,
    ports: tuple[Port, ...],
    inputs: tuple[int, ...],
    outer_rank: int,
    guard: int | None,
    in_place: bool,
) -> Kernel:
    """`inputs` gives the port, or the place past the ports, of each of the stage's inputs."""
    renamed = {
        node: source(at, node.kind, ROW if at < len(ports) and ports[at].wide else 0)
        for node, at in zip(stage.inputs, inputs, strict=True)
    }
    results = []
    for sink in stage.sinks:
        node, *divisor = rewrite(sink.roots(), lambda node, _: renamed.get(node))
        if sink.op and not stage.whole_rows:
            node = apply(sink.op, node, detail=ROW)
        results.append(node / divisor[0] if divisor else node)
    numbers = sorted((n.detail, n.kind) for n in renamed.values() if n.detail >= len(ports))
    return Kernel(
        dtype, ports, tuple(kind for _, kind in numbers), results, outer_rank, guard, in_place
    )

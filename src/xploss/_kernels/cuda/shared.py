"""The Triton source of a kernel in which several programs hold one long row in registers.

The row is read once. After a pass, each program posts its partial results and waits for the
others'. Nothing promises that they run at the same time, so the wait is bounded: a program
that gives up computes their partial results itself, by the same steps.
"""

import math
from collections.abc import Callable
from functools import partial

from xploss._compiler.graph import REDUCTIONS, Node, equals, ordered
from xploss._kernels.cuda.expressions import IDENTITY, Memo, Place
from xploss._kernels.cuda.source import Source
from xploss._kernels.kernel import Kernel, Pass, per_row

Partials = Callable[[Memo, Place, str], list[str]]
"""Given what is held, a block, and whether it has the edge: a program's partial results."""
Gather = Callable[[list[Node], Partials], list[str]]
"""For each reduction, a vector of every share's partial result."""


def scratch_sizes(kernel: Kernel, shares: int) -> tuple[int, int]:
    """For each row: how many partial results there may be, and how many counters."""
    reductions = sum(node.op in REDUCTIONS for node in ordered(kernel.results))
    return reductions * shares, reductions


def _shift(node: Node, top: Node) -> Node | None:
    """`s`, if `node` is ``sum(exp(x - s))`` over some classes and only `s` depends on `top`."""
    x, others = node.args[0], []
    if node.op != "sum" or x.op != "exp":
        return None
    (x,) = x.args
    if x.op == "where" and equals(x.args[1], -math.inf):
        others, x = [x.args[0]], x.args[2]
    if x.op != "sub" or not per_row(x.args[1]) or top in set(ordered([*others, x.args[0]])):
        return None
    return x.args[1]


class Shared(Source):
    scratch = ("posted", "arrived", "patience")
    writes = "(share + rows == 0)"

    def run(self) -> Memo:
        shares = self.block.shares
        results, counters = scratch_sizes(self.kernel, shares)
        self.line(f"share = tl.program_id(0) % {shares}")
        self.line(f"slots = tl.arange(0, {1 << (shares - 1).bit_length()})[None, :]")
        self.line(f"posted += part * {results}")
        self.line(f"arrived += part * {counters}")
        self.posts = 0
        held: Memo = {}
        place = self._own_block()
        return self._passes(partial(self._exchange, held, place), lambda: (held, place))

    def _own_block(self) -> Place:
        return self.block_at(self.let(f"share * {self.block.columns}"))

    def _passes(self, gather: Gather, own: Callable[[], tuple[Memo, Place]]) -> Memo:
        memo: Memo = {}
        first, *later = self.passes
        self.evaluate_rows(first.needs, memo)
        if later and [node.op for node in first.reductions] == ["max"]:
            self._online(first, later[0], memo, gather)
        for one in self.passes:
            reductions = [node for node in one.reductions if node not in memo]
            self.evaluate_rows(one.needs, memo)
            if one.stores:
                self._partials(Pass([], one.stores, []), memo)(*own(), self.writes)
            if reductions:
                found = gather(reductions, self._partials(Pass(reductions, [], []), memo))
                for node, x in zip(reductions, found, strict=True):
                    memo[node] = self.let(f"tl.{node.op}({x}, axis=1, keep_dims=True)")
        return memo

    def _partials(self, one: Pass, memo: Memo) -> Partials:
        def partials(held: Memo, place: Place, with_edge: str) -> list[str]:
            held |= memo
            return self.reduced(one, memo, self.terms(one, held, place), with_edge)

        return partials

    def _online(self, first: Pass, second: Pass, memo: Memo, gather: Gather) -> None:
        """Exchange a maximum and the exponentials under it at once, which halves the waiting.

        Each program shifts by its own maximum, and its sum is rescaled afterwards.
        """
        (top,) = first.reductions
        shifts = {node: s for node in second.reductions if (s := _shift(node, top)) is not None}
        if not shifts or first.stores:
            return
        sums = Pass(
            list(shifts),
            [],
            [n for n in ordered([s.args[0] for s in shifts], per_row) if per_row(n)],
        )

        def partials(held: Memo, place: Place, with_edge: str) -> list[str]:
            (largest,) = self._partials(first, memo)(held, place, with_edge)
            local = memo | {top: largest}
            self.evaluate_rows(sums.needs, local)
            return [largest, *self._partials(sums, local)(dict(held), place, with_edge)]

        tops, *found = gather([top, *shifts], partials)
        theirs = memo | {top: tops}
        memo[top] = self.let(f"tl.max({tops}, axis=1, keep_dims=True)")
        for (node, shift), x in zip(shifts.items(), found, strict=True):
            self.evaluate_rows([shift], theirs)
            self.evaluate_rows([shift], memo)
            rescaled = self.let(f"{x} * tl.exp({theirs[shift]} - {memo[shift]})")
            memo[node] = self.let(f"tl.sum({rescaled}, axis=1, keep_dims=True)")

    def _exchange(
        self, held: Memo, place: Place, reductions: list[Node], partials: Partials
    ) -> list[str]:
        shares, counter = self.block.shares, f"arrived + {self.posts}"
        starts = [f"posted + {(self.posts + i) * shares}" for i in range(len(reductions))]
        self.posts += len(reductions)
        for start, x in zip(starts, partials(held, place, self.writes), strict=True):
            self.line(f"tl.store({start} + share + rows, {x})")
        self.line("tl.debug_barrier()")
        # A scalar atomic is read by one thread for all, so every thread takes the same branch.
        self.line(f'count = tl.atomic_add({counter}, 1, sem="acq_rel") + 1')
        self.line("polls = 0")
        with self.under(f"while (count < {shares}) & (polls < patience):"):
            self.line(f'count = tl.atomic_add({counter}, 0, sem="acquire")')
            self.line("polls += 1")
        # Starting afresh, and never coming back, keeps this rare path from costing registers.
        with self.under(f"if count < {shares}:"):
            self.finish(self._passes(self._recompute, lambda: ({}, self._own_block())))
            self.line("return")
        return [
            self.let(f"tl.load({start} + slots, slots < {shares}, {IDENTITY[n.op]}, volatile=True)")
            for start, n in zip(starts, reductions, strict=True)
        ]

    def _recompute(self, reductions: list[Node], partials: Partials) -> list[str]:
        found = [
            self.let(f"tl.full(slots.shape, {IDENTITY[n.op]}, {self.real})") for n in reductions
        ]
        with self.under(f"for other in range({self.block.shares}):"):
            place = self.block_at(self.let(f"other * {self.block.columns}"))
            for name, x in zip(found, partials({}, place, "(other + rows == 0)"), strict=True):
                self.line(f"{name} = tl.where(slots == other, {x}, {name})")
        return found

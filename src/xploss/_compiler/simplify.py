"""Removes what a graph needed only in order to be differentiated."""

from xploss._compiler.graph import Node, apply, reduces_batch, rewrite, where


def simplify(roots: list[Node]) -> list[Node]:
    """Drop each `detach` and `graft`, and each mask that lies under the same mask.

    Inputs are masked so that autodiff meets no NaN. Once the gradient is written out, and is
    masked itself, nothing that a dropped entry computes can escape.
    """
    roots = rewrite(roots, _unnest)
    return rewrite(roots, lambda node, args: where(*args) if node.op == "masked" else None)


def _unnest(node: Node, args: list[Node]) -> Node | None:
    if node.op in ("detach", "graft"):
        return args[0]
    if node.op != "masked":
        return None
    keep, x, filler = args

    def unmask(below: Node, args: list[Node]) -> Node | None:
        return args[1] if below.op == "masked" and args[0] is keep else None

    return apply("masked", keep, rewrite([x], unmask, reduces_batch)[0], filler)

"""Cuts a graph at work that no kernel can do, such as a sort, so that kernels do the rest."""

from functools import cache
from typing import NamedTuple

from xploss._compiler.graph import Aside, ordered, rewrite, source
from xploss._compiler.record import Output, Recording
from xploss._core.call import Slot


class Pause(NamedTuple):
    before: Recording
    """Its outputs are the arguments of `work`."""
    work: Aside
    result: Slot
    """Without its shape."""
    after: Recording
    """The graph's own outputs, which read the result as an input."""


@cache
def pause(recording: Recording) -> Pause | None:
    """At the first such work, if there is any."""
    aside = next((node for node in ordered(recording.simplified) if node.op == "aside"), None)
    if aside is None:
        return None
    found = source(f"aside {id(aside)}", "real", aside.span)  # equal nodes are one object
    roots = rewrite(recording.simplified, lambda node, _: found if node is aside else None)
    after = (old._replace(node=new) for old, new in zip(recording.outputs, roots, strict=True))
    before = Recording(tuple(Output(arg, arg.span, None) for arg in aside.args))
    result = Slot(found.detail, "real", aside.span, ())
    return Pause(before, aside.detail, result, Recording(tuple(after)))

"""Splits a loop's body after each elementary function.

Such a function is one long chain of dependent steps. A processor overlaps only the few
iterations that it can see at once, so short loops keep it busy where a long one leaves it waiting.
"""

from collections.abc import Collection

from xploss._compiler.graph import Node, ordered


def phases(roots: list[Node], known: Collection[Node]) -> list[list[Node]]:
    """For each loop that runs before the one for `roots`, what it computes for later loops."""
    nodes = [node for node in ordered(roots, known.__contains__) if node not in known]
    ends = [node for node in nodes if node.op == "finished"]
    if len(ends) < 2:
        return []
    place = dict.fromkeys(nodes, len(ends))
    for index, end in reversed(list(enumerate(ends))):
        place |= dict.fromkeys(ordered([end], known.__contains__), index)
    uses = [(arg, place[node]) for node in nodes for arg in node.args]
    kept: list[dict[Node, None]] = [{} for _ in ends]
    for node, by in (*uses, *((root, len(ends)) for root in roots)):
        if node.args and node not in known and place[node] < by:
            kept[place[node]][node] = None
    return [list(own) for own in kept]

"""Parks an expensive value in the gradient's memory between two passes."""

from xploss._compiler.graph import Node, ordered
from xploss._kernels.kernel import Kernel, Pass, per_row


def stash(kernel: Kernel, passes: list[Pass], along: int) -> dict[Node, int]:
    """Add a store for the costliest summand that the last pass needs again, if it has one.

    Returns the values that the last pass can then load, with their ports.
    """
    *earlier, last = passes or [Pass([], [], [])]
    ports = [
        index
        for index, _ in last.stores
        if (port := kernel.ports[index]).dtype == kernel.dtype
        and (port.inner if along else port.lane) == 1  # a scatter costs more than it would save
    ]
    needed = set(ordered([node for _, node in last.stores], per_row))
    costs = [
        (sum(below.op == "fma" for below in ordered(node.args, per_row)), node.args[0], one)
        for one in earlier
        for node in one.reductions
        if node.args[0] in needed
    ]
    cost, node, one = max(costs, key=lambda entry: entry[0], default=(0, None, last))
    if kernel.in_place or not ports or node is None or cost == 0:
        return {}
    one.stores.append((ports[0], node))
    return {node: ports[0]}

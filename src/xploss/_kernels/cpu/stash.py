"""Parks values between two passes over a row, so that the later one need not compute them again."""

from xploss._compiler.graph import Node, ordered
from xploss._kernels.kernel import Kernel, Pass, per_row

Parked = list[dict[Node, int]]
"""For each pass, the values that it can load, with their ports."""


def on_the_stack(kernel: Kernel, passes: list[Pass]) -> Parked:
    """For short rows: add a store for all that is used again, to ports past the kernel's own."""
    homes: dict[Node, Pass] = {}
    ports: dict[Node, int] = {}
    parked: Parked = []

    def is_known(node: Node) -> bool:
        return per_row(node) or node in homes

    for one in passes:
        nodes = ordered(one.roots(), is_known)
        for node in (node for node in nodes if node in homes and node not in ports):
            ports[node] = len(kernel.ports) + len(ports)
            homes[node].stores.append((ports[node], node))
        parked.append({node: ports[node] for node in nodes if node in homes})
        homes |= {node: one for node in nodes if not is_known(node)}
    return parked


def in_the_gradient(kernel: Kernel, passes: list[Pass], along: int) -> Parked:
    """Add a store for the costliest summand that the last pass needs again, if it has one."""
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
        return [{} for _ in passes]
    one.stores.append((ports[0], node))
    return [*({} for _ in earlier), {node: ports[0]}]

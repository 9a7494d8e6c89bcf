"""Each loss as its peers spell it. One with no row here races against its own portable formula."""

from benchmarks.peers import elements, rows, scores
from benchmarks.peers.spelling import Peers

PEERS = elements.PEERS | rows.PEERS | scores.PEERS


def peers_of(loss: str) -> Peers:
    return PEERS.get(loss, Peers())

"""What a sequence loss asks of a backend: the sum over all paths through a lattice."""

from typing import NamedTuple

from xploss._core.types import Array

UNUSED = -1
"""The lead of a frame that has no gradient."""


class Lattice(NamedTuple):
    """A row of states for each sequence, which paths cross from left to right.

    A path waits in state 0. In each frame it stays, steps on, or skips a state, and then emits
    its state's class. It must end in one of the last two states.
    """

    symbols: Array
    """Shape (batch, states): each state's class. All are in range, also past the last state."""
    skips: Array
    """Shape (batch, states): whether a path may enter from two states back."""
    sizes: Array
    """Shape (batch,): the number of states, at least 1."""
    frames: Array
    """Shape (batch, time): the frames that count."""


class Walk(NamedTuple):
    """A sum over paths, and what its gradient needs.

    A frame's *lead* is the likeliest class in the lattice. Logits are measured against the lead's,
    which needs no normaliser. The lead's cross-entropy is the rest of the loss.
    """

    totals: Array
    """Shape (batch,)."""
    leads: Array
    """Shape (batch, time)."""
    occupancy: Array
    """Shape (batch, time, states): the share of the sum that is in each state. It has no frames
    if no gradient is wanted."""

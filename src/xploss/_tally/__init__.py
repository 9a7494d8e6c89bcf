"""Losses and scores of data that comes in parts. Pickles name `Tally` here, so it stays here."""

import sys
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, Literal

import numpy as np

from xploss._backends import find, summaries
from xploss._core.types import Array
from xploss._tally._gathering import gathered, together
from xploss._tally._label import Label, form_of, loaded, saved


class Tally:
    """A small, immutable summary of some data, from which a loss or score follows.

    `tally` makes one. Merge them with ``+`` or ``sum``, in any order. ``Tally()`` is a tally of
    nothing that merges with any other. A tally is a JAX pytree, and can be pickled.

    Examples
    --------
    >>> import xploss
    >>> total = Tally()
    >>> for prediction, target in [([1, 2], [0, 0]), ([6], [0])]:
    ...     total += tally(xploss.mae, prediction, target)
    >>> print(total.value())
    3.0
    """

    __slots__ = ("_label", "_summary")
    __array_ufunc__ = None
    _label: Label | None
    _summary: Array

    def __init__(self) -> None:
        if sys.modules.get("jax"):
            _register_pytree()
        self._label = self._summary = None

    @staticmethod
    def _of(label: Label | None, summary: Array) -> "Tally":
        made = Tally()
        made._label, made._summary = label, summary
        return made

    def _known(self, method: str) -> Label:
        if self._label is None:
            raise ValueError(
                f"Tally.{method}: nothing has been added to this Tally(), so it is of no loss or "
                "score yet. Add a tally first. One of zero-length arrays will do."
            )
        return self._label

    def _run(self, function: Callable[..., Any], *arrays: Array) -> Any:
        return find(arrays).on_summaries(function, form_of(self._label), *arrays)

    def value(self) -> Any:
        """The loss or score of all the data, as an array of the data's library."""
        self._known("value")
        return self._run(summaries.finish, self._summary)

    def empty(self) -> "Tally":
        """A tally like this one, of no data. It can be the first carry of ``lax.scan``."""
        if self._label is None:
            return self
        return self._of(self._label, self._run(summaries.clear, self._summary))

    def __add__(self, other: "Tally") -> "Tally":
        if not isinstance(other, Tally):
            return NotImplemented
        if self._label is None or other._label is None:
            return other if self._label is None else self
        if self._label != other._label or self._summary.shape != other._summary.shape:
            raise ValueError(
                f"tally: cannot merge {self!r} with {other!r}. They must have the same function, "
                "options, outputs and classes, and both have a denominator or neither."
            )
        _, both = together(self._summary, other._summary)
        return self._of(self._label, self._run(summaries.merge, *both))

    def __radd__(self, other: Literal[0]) -> "Tally":
        """``sum`` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        if self._label is None:
            return "Tally()"
        outputs, classes = getattr(self._summary, "shape", ())[:-1], max(self._label.widths)
        text = f"{self._label}" + f", outputs {tuple(outputs)}" * bool(outputs)
        return f"<Tally of {text}{f', {classes} classes' * (classes > 1)}>"

    def all_reduce(self, group: Any = None) -> "Tally":
        """The merged tallies of every rank in a ``torch.distributed`` process group.

        Every rank calls this with a tally of the same function and options, and gets the same
        bits. It takes one all-gather, on the tally's device. The default is all ranks.
        """
        import torch
        import torch.distributed as dist

        label, own = self._known("all_reduce"), torch.as_tensor(self._summary).contiguous()
        everyone = own.new_empty((dist.get_world_size(group), *own.shape))
        dist.all_gather(list(everyone), own, group=group)
        return self._of(label, self._run(summaries.fold, everyone))

    def psum(self, axis_name: Hashable) -> "Tally":
        """The merged tallies of every device along a mesh axis, inside ``jax.shard_map``.

        `axis_name` is a name or a tuple of names, as for ``jax.lax.psum``, which must not be
        applied to a tally itself. The result is the same on every device.
        """
        import jax
        import jax.numpy as jnp

        label, own = self._known("psum"), self._summary
        mine = jnp.arange(jax.lax.axis_size(axis_name)) == jax.lax.axis_index(axis_name)
        # Unlike an all-gather's, a sum's result is known to be the same everywhere.
        everyone = jax.lax.psum(jnp.where(mine.reshape(-1, *[1] * own.ndim), own, 0), axis_name)
        return self._of(label, self._run(summaries.fold, everyone))

    def to_arrays(self) -> dict[str, Any]:
        """A flat dict of NumPy arrays for a checkpoint, which every later release can read."""
        summary = self._summary
        if self._label is not None:
            backend = find([summary])
            summary = np.asarray(summary.cpu() if backend.name == "torch" else summary)
        return saved(self._label, summary)

    @staticmethod
    def from_arrays(arrays: Mapping[str, Array]) -> "Tally":
        """The inverse of `to_arrays`. The arrays may have moved to another library or device.

        A tally of NumPy arrays merges with one of any library, and moves to it.
        """
        return Tally._of(*loaded(arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tally.from_arrays, (saved(self._label, self._summary),)


@cache
def _register_pytree() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Tally, lambda x: ((x._summary,), x._label), lambda label, parts: Tally._of(label, *parts)
    )


def tally(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tally:
    """Summarise one part of the data for ``function(*args, **kwargs)``.

    The sum of the parts' tallies gives the value on all the data, however it was divided. A
    tally has no gradient, keeps no graph, and never waits for a device.

    Parameters
    ----------
    function
        Any loss, or any score that needs no quantile, or a ``functools.partial`` of one.

    Examples
    --------
    >>> import xploss
    >>> first = tally(xploss.r2, [4, 5], target=[3, 5])
    >>> print((first + tally(xploss.r2, [6], target=[7])).value())
    0.75
    """
    return Tally._of(*gathered(function, args, kwargs))

"""The choice between kernels and the portable path, and a record of what was chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeAlias, get_args

EngineName: TypeAlias = Literal["auto", "fused", "portable"]


class Route(NamedTuple):
    """The path that one call took, and why."""

    function: str
    path: str
    reason: str


class State(NamedTuple):
    engine: EngineName = "auto"
    routes: list[Route] | None = None
    """Collects the calls made under `explain`."""


STATE = ContextVar("xploss", default=State())  # noqa: B039 - the default is immutable


@contextmanager
def entered(state: State) -> Iterator[None]:
    token = STATE.set(state)
    try:
        yield
    finally:
        STATE.reset(token)


@contextmanager
def engine(name: EngineName) -> Iterator[None]:
    """Choose how losses run inside a ``with`` block, in this thread.

    Parameters
    ----------
    name
        ``"auto"``, the default, uses kernels except for the value of a tiny NumPy array.
        ``"fused"`` uses one there too. Under both, tiny JAX arrays stay with XLA.
        ``"portable"`` runs the formula itself under the framework's own autodiff.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> with engine("portable"):
    ...     print(xploss.mae(np.array([1.0, 3.0]), np.zeros(2)))
    2.0
    """
    if name not in get_args(EngineName):
        raise ValueError(f'engine: name is {name!r}. Pass "auto", "fused" or "portable".')
    with entered(STATE.get()._replace(engine=name)):
        yield


def note(function: str, path: str, reason: str) -> None:
    routes = STATE.get().routes
    if routes is not None:
        routes.append(Route(function, path, reason))

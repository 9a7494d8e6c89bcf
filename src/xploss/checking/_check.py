"""The gradient checker's entry point."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xploss._tools import _require_function
from xploss.checking._arguments import Arguments, Place, pose
from xploss.checking._formats import FLOAT64
from xploss.checking._frameworks import Framework
from xploss.checking._report import GradientReport
from xploss.checking._survey import Survey


def check_gradients(
    function: Callable[..., Any],
    /,
    *args: Any,
    gradient: Callable[..., Any] | None = None,
    check_only: Place | Sequence[Place] | None = None,
    check_second_order: bool = False,
    check_forward_mode: bool = False,
    check_probes: bool = True,
    check_seed: int = 0,
    **kwargs: Any,
) -> GradientReport:
    """Check the gradient of ``function(*args, **kwargs)`` by each float array in the call.

    `function` is any torch or JAX function, or a NumPy function with its `gradient`. It is
    compared with extrapolated finite differences, in float64 if it runs there, at the given
    inputs and where losses break: equal arguments, zeros, ties and large magnitudes. Any
    subgradient passes at a kink. The function only ever sees copies of the arrays.

    Parameters
    ----------
    gradient
        Takes the same arguments, and returns the gradient of the result's sum by the first
        float array. A tuple gives them for the float arrays in order, with None to skip one.
    check_only
        The arguments to check, by name or position. The others are constants.
    check_second_order
        Also check the gradient's own gradient.
    check_forward_mode
        Also check Jacobian-vector products.
    check_probes
        False keeps to the given inputs.
    check_seed
        Selects the random directions.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.array([1.0, 2.0])
    >>> check_gradients(lambda x: np.sum(x**2), x, gradient=lambda x: 2 * x).passed
    True
    >>> print(check_gradients(lambda x: np.sum(x**2), x, gradient=lambda x: x).failures[0].cause)
    The gradient is 0.5 times the true one: a constant factor is missing or extra.
    """
    _require_function("check_gradients", function)
    if gradient is not None and not callable(gradient):
        raise TypeError(
            f"check_gradients: gradient is a {type(gradient).__name__}. Pass a function that "
            "takes the same arguments and returns the gradient."
        )
    arguments, states = Arguments(function, args, kwargs), _RandomStates()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            states.hold(Framework(), [])
            framework = arguments.framework(gradient is not None)
            states.rewind()
            problem = pose(arguments, framework, gradient, check_only, states.rewind)
            states.hold(framework, [leaf.array for leaf in problem.leaves])
            if problem.gradient and (check_second_order or check_forward_mode):
                raise ValueError(
                    "check_gradients: second order and forward mode need torch's or JAX's own "
                    "autodiff. To check a Hessian by hand, pass the gradient as the function."
                )
            survey = Survey(problem, np.random.default_rng(check_seed), check_probes)
            survey.run()
            if check_forward_mode and not survey.failures:
                survey.forward_mode()
            if check_second_order and not survey.failures:
                survey.second_order()
    finally:
        states.rewind()

    notes, precision = list(survey.notes), survey.wide.precision
    notes += [
        f"{leaf.name} was not checked: it is complex."
        for leaf in problem.leaves
        if "complex" in framework.dtype(leaf.array)
    ]
    if precision is not FLOAT64 and survey.visited:
        notes.append(f"The function computes in {precision.name}, which hides small errors.")
    checked = tuple(problem.leaves[at].name for at in sorted(survey.verified))
    return GradientReport(
        _name(function),
        tuple(survey.failures),
        checked,
        tuple(survey.visited),
        precision.name,
        tuple(notes),
    )


class _RandomStates:
    """The global generators as the caller left them. Every call starts from there."""

    def __init__(self) -> None:
        self.saved: list[tuple[Callable[[Any], Any], Any]] = []

    def hold(self, framework: Framework, arrays: Sequence[Any]) -> None:
        self.saved = [(put, get()) for get, put in framework.generators(arrays)]

    def rewind(self) -> None:
        for put, state in self.saved:
            put(state)


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None)
    named = owner if isinstance(owner, type) else function
    return str(getattr(named, "__name__", type(named).__name__))

"""The loss that a max function generates."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from xploss._backends.arrays import Arrays
from xploss._backends.seeds import seeded
from xploss._core.call import Frame, Kind, Values
from xploss._core.maths import times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Options, Shape
from xploss._patterns import shapes
from xploss._patterns.composite import Composite, GivenRows, derived, kept, real

Function = Callable[[Array], Array]


class _FenchelYoung(Composite):
    """The user's function runs on the library's own arrays, so no kernel can hold it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, ("prediction", "target"), {"class_axis": -1})
        self.divisor = GivenRows(name, {"class_axis": -1}).divisor

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape = tuple(operands["prediction"].shape)
        shapes.same_shape(self.name, shape, tuple(operands["target"].shape))
        row = shapes.one_axis(self.name, "class_axis", settings["class_axis"], shape, "prediction")
        return self.framed(shape[:row] + shape[row + 1 :], operands, kinds, settings)

    def _applied(self, name: str, function: Any, scores: Array, shape: Shape) -> Array:
        if not callable(function):
            raise TypeError(f"{self.name}: {name} is {function!r}. Pass a function of the scores.")
        found = function(scores)
        if getattr(found, "shape", None) != shape:
            raise ValueError(
                f"{self.name}: {name} turned scores of shape {tuple(scores.shape)} into shape "
                f"{tuple(getattr(found, 'shape', ()))}, but must give {shape}. Have it work along "
                "the last axis only."
            )
        return found

    def __call__(self, arguments: Values, maximum: Function, gradient: Function | None) -> Any:
        backend, call, given, seeds = self.prepared(arguments)
        xp = Arrays(backend, call.dtype, backend.device(given["prediction"]))
        keep, row = kept(backend, call, given), arguments["class_axis"]
        reduce = self.reducer(call, given, arguments.get("axis"))

        def rows(name: str) -> Array:
            x = xp.moveaxis(real(backend, call, given[name]), row, -1)
            return x if keep is None else xp.where(keep[..., None], x, 0.0)

        self.note(backend, "max_function runs on the library's own arrays")
        scores, target = rows("prediction"), rows("target")
        best = self._applied("max_function", maximum, scores, call.frame.shape)
        with backend.quiet():
            losses = best - backend.sum(times(xp, target, scores), (scores.ndim - 1,))
        if not seeds:
            return reduce(losses)

        self.allow(seeds, "prediction", "target")
        slopes = {"target": -scores}
        if "prediction" in seeds:
            if gradient is None:
                self.refuse("one by prediction only if you pass max_gradient")
            chosen = self._applied("max_gradient", gradient, scores, tuple(scores.shape))
            slopes["prediction"] = chosen - target
        value, (scales,) = seeded(reduce, [losses])
        slopes = {name: xp.moveaxis(scales[..., None] * slopes[name], -1, row) for name in seeds}
        return derived(backend, value, seeds, given, slopes)


_FENCHEL_YOUNG = _FenchelYoung("fenchel_young")


@register(_FENCHEL_YOUNG)
def fenchel_young(
    prediction: ArrayT,
    target: Array,
    *,
    max_function: Function,
    max_gradient: Function | None = None,
    class_axis: int = -1,
    **options: Unpack[Options],
) -> ArrayT:
    """The Fenchel-Young loss of a convex max function, such as ``logsumexp``.

    ::

        max_function(prediction) - sum(target * prediction)

    Its gradient is that of `max_function`, less the target. As in optax, the term that depends on
    the target alone is left out. A score of ``-inf`` adds nothing where the target is 0.

    Parameters
    ----------
    target
        Has the shape of `prediction`.
    max_function
        Takes scores of shape (..., classes) to shape (...). torch and JAX differentiate it. It
        gets zeros in place of a masked row.
    max_gradient
        Its gradient, which only `value_and_grad` on NumPy needs.

    Examples
    --------
    >>> import numpy as np
    >>> scores, target = np.array([[1.0, 3.0], [1.0, 3.0]]), np.eye(2)
    >>> fenchel_young(scores, target, max_function=lambda x: x.max(-1), reduction="none")
    array([2., 0.])
    """
    arguments = {"prediction": prediction, "target": target, "class_axis": class_axis}
    result: ArrayT = _FENCHEL_YOUNG({**arguments, **options}, max_function, max_gradient)
    return result

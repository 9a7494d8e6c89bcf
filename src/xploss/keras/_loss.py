"""Makes a function and a class of each recipe, which turns arguments into `Terms`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeVar, dataclass_transform

from xploss._core.types import Array
from xploss.keras import _host
from xploss.keras._arguments import FLOATS, Arguments
from xploss.keras._reduce import REDUCTIONS, Terms, reduce

P = ParamSpec("P")
WrapperT = TypeVar("WrapperT", bound="type[Wrapper]")


class Function(Protocol[P]):
    recipe: Callable[..., Terms]

    def __call__(self, y_true: Array, y_pred: Array, *args: P.args, **kw: P.kwargs) -> Array: ...


def _per_sample(given: Arguments, terms: Terms) -> Array:
    losses = reduce(given, terms, None)
    losses = given.cast(losses, given.dtype)
    if terms.mask is not None and losses.ndim:
        _host.attach_mask(losses, terms.mask)  # so that Keras's mean leaves those samples out
    return losses


def function(recipe: Callable[Concatenate[Arguments, P], Terms]) -> Function[P]:
    """The public function, which takes `y_true` and `y_pred` for the recipe's first argument."""

    @wraps(recipe, assigned=("__name__", "__qualname__", "__doc__"))
    def loss(y_true: Array, y_pred: Array, *args: Any, **options: Any) -> Array:
        values = [_host.unwrapped(x) for x in args]
        options = {name: _host.unwrapped(x) for name, x in options.items()}
        given = Arguments(loss.__name__, y_true, y_pred, None, (*values, *options.values()))
        return _per_sample(given, public.recipe(given, *values, **options))

    public: Any = loss
    kind, own = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.signature(recipe).parameters
    pair = [inspect.Parameter(name, kind) for name in ("y_true", "y_pred")]
    public.recipe, public.__signature__ = recipe, inspect.Signature(pair + list(own.values())[1:])
    return _host.saveable(public)  # type: ignore[no-any-return]


class Wrapper(_host.Loss):  # type: ignore[misc]
    """A ``keras.losses.Loss`` where Keras can be imported, and a plain callable elsewhere."""

    _recipe: ClassVar[Callable[..., Terms]]
    _options: ClassVar[tuple[str, ...]]
    reduction: str | None
    name: str | None
    dtype: Any

    def __post_init__(self) -> None:
        title, reduction, dtype = type(self).__name__, self.reduction, self.dtype
        if reduction not in REDUCTIONS:
            choices = ", ".join(map(repr, REDUCTIONS))
            raise ValueError(f"{title}: reduction is {reduction!r}. Pass one of {choices}.")
        refusal = f"{title}: dtype is {dtype!r}. Pass None or one of {', '.join(FLOATS)}."
        try:
            super().__init__(name=self.name, reduction=reduction, dtype=dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(refusal) from error
        self.dtype = super().dtype  # the field hides that property
        if self.dtype not in FLOATS:
            raise ValueError(refusal)

    def _terms(
        self, y_true: Array, y_pred: Array, dtype: str | None, *others: Any
    ) -> tuple[Arguments, Terms]:
        options = {name: _host.unwrapped(getattr(self, name)) for name in self._options}
        given = Arguments(type(self).__name__, y_true, y_pred, dtype, (*others, *options.values()))
        return given, type(self)._recipe(given, **options)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        """One loss for each sample, before weights, masks and the reduction."""
        return _per_sample(*self._terms(y_true, y_pred, None))

    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> Array:
        """Find each sample's loss, apply `sample_weight` and the prediction's mask, and reduce."""
        overridden = type(self).call is not Wrapper.call
        if overridden or not _host.SEES_MASKS:  # Keras then reduces what `call` returns
            return super().__call__(y_true, y_pred, sample_weight)
        mask = _host.mask_of(y_pred)
        given, terms = self._terms(y_true, y_pred, self.dtype, sample_weight, mask)
        return given.cast(reduce(given, terms, self.reduction, sample_weight, mask), self.dtype)

    def get_config(self) -> dict[str, Any]:
        options = {name: _host.unwrapped(getattr(self, name)) for name in self._options}
        plain = {name: x.tolist() if hasattr(x, "tolist") else x for name, x in options.items()}
        return {**super().get_config(), **plain}


@dataclass_transform(eq_default=False)
def wrapping(function: Function[...]) -> Callable[[WrapperT], WrapperT]:
    """Makes a class's fields its parameters. Those beyond the shared three go to `function`."""

    def decorate(cls: WrapperT) -> WrapperT:
        cls.__doc__ = f"`{function.recipe.__name__}`, weighted and reduced."
        made: Any = dataclass(cls, eq=False)
        names = [field.name for field in fields(made)]
        made._options = tuple(name for name in names if name not in ("reduction", "name", "dtype"))
        made._recipe = function.recipe
        return _host.saveable(cls)

    return decorate

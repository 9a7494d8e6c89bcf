"""The classes of ``keras.losses``. Their fields are their parameters, in Keras's order."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from xploss._core.types import Array, Axis
from xploss.keras import _functions as functions
from xploss.keras._host import MEAN
from xploss.keras._loss import Wrapper, wrapping


@dataclass(eq=False)
class _WithoutOptions(Wrapper):
    reduction: str | None = MEAN
    name: str | None = None
    dtype: Any = None


@wrapping(functions.mean_squared_error)
class MeanSquaredError(_WithoutOptions):
    name: str | None = "mean_squared_error"


@wrapping(functions.mean_absolute_error)
class MeanAbsoluteError(_WithoutOptions):
    name: str | None = "mean_absolute_error"


@wrapping(functions.mean_absolute_percentage_error)
class MeanAbsolutePercentageError(_WithoutOptions):
    name: str | None = "mean_absolute_percentage_error"


@wrapping(functions.mean_squared_logarithmic_error)
class MeanSquaredLogarithmicError(_WithoutOptions):
    name: str | None = "mean_squared_logarithmic_error"


@wrapping(functions.huber)
class Huber(Wrapper):
    delta: float = 1.0
    reduction: str | None = MEAN
    name: str | None = "huber_loss"
    dtype: Any = None

    def __post_init__(self) -> None:
        if not (isinstance(self.delta, float | Real) and self.delta > 0):
            raise ValueError(f"Huber: delta is {self.delta!r}. Pass a number above 0.")
        self.delta = float(self.delta)
        super().__post_init__()


@wrapping(functions.log_cosh)
class LogCosh(_WithoutOptions):
    name: str | None = "log_cosh"


@wrapping(functions.poisson)
class Poisson(_WithoutOptions):
    name: str | None = "poisson"


@wrapping(functions.hinge)
class Hinge(_WithoutOptions):
    name: str | None = "hinge"


@wrapping(functions.squared_hinge)
class SquaredHinge(_WithoutOptions):
    name: str | None = "squared_hinge"


@wrapping(functions.categorical_hinge)
class CategoricalHinge(_WithoutOptions):
    name: str | None = "categorical_hinge"


@wrapping(functions.kl_divergence)
class KLDivergence(_WithoutOptions):
    name: str | None = "kl_divergence"


@wrapping(functions.cosine_similarity)
class CosineSimilarity(Wrapper):
    axis: Axis = -1
    reduction: str | None = MEAN
    name: str | None = "cosine_similarity"
    dtype: Any = None


@wrapping(functions.binary_crossentropy)
class BinaryCrossentropy(Wrapper):
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: Axis = -1
    reduction: str | None = MEAN
    name: str | None = "binary_crossentropy"
    dtype: Any = None


@wrapping(functions.binary_focal_crossentropy)
class BinaryFocalCrossentropy(Wrapper):
    apply_class_balancing: bool = False
    alpha: float = 0.25
    gamma: float = 2.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: Axis = -1
    reduction: str | None = MEAN
    name: str | None = "binary_focal_crossentropy"
    dtype: Any = None


@wrapping(functions.categorical_crossentropy)
class CategoricalCrossentropy(Wrapper):
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1
    reduction: str | None = MEAN
    name: str | None = "categorical_crossentropy"
    dtype: Any = None


@wrapping(functions.sparse_categorical_crossentropy)
class SparseCategoricalCrossentropy(Wrapper):
    from_logits: bool = False
    ignore_class: int | None = None
    reduction: str | None = MEAN
    axis: int = -1
    label_smoothing: float = 0.0
    name: str | None = "sparse_categorical_crossentropy"
    dtype: Any = None


@wrapping(functions.categorical_focal_crossentropy)
class CategoricalFocalCrossentropy(Wrapper):
    alpha: Array | float = 0.25
    gamma: float = 2.0
    from_logits: bool = False
    label_smoothing: float = 0.0
    axis: int = -1
    reduction: str | None = MEAN
    name: str | None = "categorical_focal_crossentropy"
    dtype: Any = None


@wrapping(functions.sparse_categorical_focal_crossentropy)
class SparseCategoricalFocalCrossentropy(Wrapper):
    alpha: Array | float = 0.25
    gamma: float = 2.0
    from_logits: bool = False
    ignore_class: int | None = None
    axis: int = -1
    reduction: str | None = MEAN
    name: str | None = "sparse_categorical_focal_crossentropy"
    dtype: Any = None


@wrapping(functions.categorical_generalized_cross_entropy)
class CategoricalGeneralizedCrossEntropy(Wrapper):
    q: float = 0.5
    reduction: str | None = MEAN
    name: str | None = "categorical_generalized_cross_entropy"
    dtype: Any = None

    def __post_init__(self) -> None:
        if not 0 < self.q < 1:
            raise ValueError(f"{type(self).__name__}: q is {self.q!r}. Pass one between 0 and 1.")
        super().__post_init__()


@wrapping(functions.ctc)
class CTC(_WithoutOptions):
    name: str | None = "ctc"


@wrapping(functions.dice)
class Dice(Wrapper):
    reduction: str | None = MEAN
    name: str | None = "dice"
    axis: Axis = None
    dtype: Any = None


@wrapping(functions.tversky)
class Tversky(Wrapper):
    alpha: float = 0.5
    beta: float = 0.5
    reduction: str | None = MEAN
    name: str | None = "tversky"
    axis: Axis = None
    dtype: Any = None


@wrapping(functions.circle)
class Circle(Wrapper):
    gamma: float = 80.0
    margin: float = 0.4
    remove_diagonal: bool = True
    reduction: str | None = MEAN
    name: str | None = "circle"
    dtype: Any = None

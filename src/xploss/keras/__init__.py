"""Drop-in replacements for ``keras.losses``, called as ``loss(y_true, y_pred)``.

They take NumPy, torch and JAX arrays and lists, with or without Keras. Importing this module
imports Keras if it can, so set ``KERAS_BACKEND`` first.

The functions return one loss for each sample. The classes then apply ``sample_weight`` and the
prediction's mask, and reduce. They share these parameters:

reduction
    ``"sum_over_batch_size"`` and ``"mean"`` divide the weighted sum by the number of samples
    kept, and ``"mean_with_sample_weight"`` by the sum of the weights. Or ``"sum"``, ``"none"``
    or None.
name
    The name in Keras's logs.
dtype
    What the arguments are cast to, and the result's dtype. None means Keras's ``floatx``.

Examples
--------
>>> mean_squared_error([[0, 0], [1, 1]], [[1, 3], [1, 2]])
array([5. , 0.5], dtype=float32)
>>> print(MeanSquaredError()([[0], [0], [0]], [[1], [2], [3]], sample_weight=[1, 2, 4]))
15.0
"""

from typing import Any

from xploss.keras import _host
from xploss.keras._classes import (
    CTC,
    BinaryCrossentropy,
    BinaryFocalCrossentropy,
    CategoricalCrossentropy,
    CategoricalFocalCrossentropy,
    CategoricalGeneralizedCrossEntropy,
    CategoricalHinge,
    Circle,
    CosineSimilarity,
    Dice,
    Hinge,
    Huber,
    KLDivergence,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    SparseCategoricalCrossentropy,
    SparseCategoricalFocalCrossentropy,
    SquaredHinge,
    Tversky,
)
from xploss.keras._functions import (
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_generalized_cross_entropy,
    categorical_hinge,
    circle,
    cosine_similarity,
    ctc,
    dice,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    sparse_categorical_crossentropy,
    sparse_categorical_focal_crossentropy,
    squared_hinge,
    tversky,
)
from xploss.keras._host import Loss

__all__ = [
    "CTC",
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalGeneralizedCrossEntropy",
    "CategoricalHinge",
    "Circle",
    "CosineSimilarity",
    "Dice",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SparseCategoricalFocalCrossentropy",
    "SquaredHinge",
    "Tversky",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_generalized_cross_entropy",
    "categorical_hinge",
    "circle",
    "cosine_similarity",
    "ctc",
    "deserialize",
    "dice",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "serialize",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
    "squared_hinge",
    "tversky",
]

# The short names that Keras looks up, and those of ``tf.keras.losses``.
bce = BCE = binary_crossentropy
kld = KLD = kullback_leibler_divergence = kl_divergence
logcosh = log_cosh
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
mse = MSE = mean_squared_error
msle = MSLE = mean_squared_logarithmic_error

_BY_NAME = {name: x for name, x in globals().items() if getattr(x, "__module__", "") == __name__}


def get(identifier: Any) -> Any:
    """The loss that a name such as "mse", a config or a class stands for. A loss is itself."""
    if identifier is None:
        return None
    if isinstance(identifier, dict):
        loss = deserialize(identifier)
    else:
        loss = _BY_NAME.get(identifier) if isinstance(identifier, str) else identifier
    if not callable(loss):
        raise ValueError(
            f"get: identifier is {identifier!r}. Pass a loss, its config, or a name from "
            'xploss.keras, such as "mean_squared_error".'
        )
    return loss() if isinstance(loss, type) else loss


def serialize(loss: Any) -> Any:
    """The config that Keras saves for `loss`."""
    return _host.saving("serialize").serialize_keras_object(loss)


def deserialize(name: Any, custom_objects: dict[str, Any] | None = None) -> Any:
    """The loss for a name or a config. One that names no module is looked up here."""
    read = _host.saving("deserialize").deserialize_keras_object
    return read(name, module_objects=_BY_NAME, custom_objects=custom_objects)

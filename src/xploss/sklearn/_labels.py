"""Labels of any type, as class numbers."""

from typing import Any

import numpy as np

from xploss._core.types import Array


def glimpse(array: Array, rows: int) -> Array:
    """At most that many `rows`, from all over `array`."""
    return array[:: -(-len(array) // rows)]


def distinct(metric: str, labels: Array) -> Array:
    try:
        classes = np.unique(labels)
    except TypeError as error:
        raise ValueError(
            f"{metric}: the labels are missing in places, or mix types. Pass labels of one type."
        ) from error
    if (
        classes.dtype.kind == "f"
        and not (np.isfinite(classes) & (classes == classes.round())).all()
    ):
        raise ValueError(f"{metric}: the labels hold fractions, NaN or infinity. Pass classes.")
    return classes


def classes_of(metric: str, target: Array, count: int) -> Array:
    """The sorted classes, from a glimpse if that shows `count`. Any others fail to be encoded."""
    classes = distinct(metric, glimpse(target, max(256, 16 * count)))
    if len(classes) == 1:  # the other may be rare, and this is far quicker than sorting
        classes = distinct(metric, np.append(classes, target.flat[(target != classes[0]).argmax()]))
    return classes if len(classes) >= count else distinct(metric, target)


def encoded(metric: str, target: Array, classes: Any) -> Array:
    """Each label's place in `classes`. Class numbers pass as they are, for the loss to check."""
    if target.dtype.kind in "iub" and classes.tolist() == list(range(len(classes))):
        return target
    if len(classes) == 2:
        codes = target == classes[1]
        known = codes | (target == classes[0])
    else:
        found = distinct(metric, target)
        places = {label: place for place, label in enumerate(classes.tolist())}
        codes = np.array([places.get(label, -1) for label in found.tolist()])
        codes = codes[np.searchsorted(found, target)]
        known = codes >= 0
    if not known.all():
        raise ValueError(
            f"{metric}: y_true holds {target[~known][:1].tolist()[0]!r}, but the prediction's "
            f"classes are {classes.tolist()}. Pass a prediction for every class."
        )
    return codes

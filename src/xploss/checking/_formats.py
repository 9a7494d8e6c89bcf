"""Float formats, and how closely a slope computed in each can be held to the truth."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Host: TypeAlias = np.ndarray[Any, Any]
"""A NumPy array. Floats of every format are held as float64."""


class Format(NamedTuple):
    name: str
    eps: float
    tiny: float
    largest: float
    relative: float
    """A slope may be off by this share of itself,"""
    floor: float
    """and by this share of the argument's steepest slope."""

    def round(self, x: Host) -> Host:
        if self.name == "float64":
            return x
        if self.name != "bfloat16":
            return x.astype(self.name).astype(np.float64)
        fraction, exponent = np.frexp(x)
        return np.asarray(np.ldexp(np.rint(fraction * 256) / 256, exponent))


FLOAT64 = Format("float64", 2.0**-52, 2.0**-1022, 1.79e308, 1e-5, 1e-6)
FLOAT32 = Format("float32", 2.0**-23, 2.0**-126, 3.4e38, 1e-3, 3e-5)
FLOAT16 = Format("float16", 2.0**-10, 2.0**-14, 65504.0, 1e-2, 4e-3)
BFLOAT16 = Format("bfloat16", 2.0**-7, 2.0**-126, 3.38e38, 5e-2, 3e-2)
FORMATS = {f.name: f for f in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}


def coarsest(*formats: Format) -> Format:
    return max(formats, key=lambda f: f.eps)


def peak(x: Host) -> float:
    """The largest finite magnitude, or 0."""
    top = max(float(x.max(initial=0.0)), -float(x.min(initial=0.0)))
    return top if np.isfinite(top) else peak(x[np.isfinite(x)])


def typical(x: Host) -> float:
    """The median of the magnitudes that are finite and not 0, or 1."""
    sizes = np.abs(x.ravel()[:: x.size // 1000 * 2 + 1])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 1.0


def magnitudes(x: Host, at_zero: float) -> Host:
    """The natural unit of a step in each element. It is 0 for NaN and infinities."""
    sizes = np.where(x == 0, at_zero, np.abs(x))
    return sizes if np.isfinite(sizes.sum()) else np.where(np.isfinite(x), sizes, 0.0)


def finite(x: Host) -> Host:
    """`x` with 0 for NaN and infinities."""
    return x if np.isfinite(x.sum()) else np.where(np.isfinite(x), x, 0.0)


def dot(a: Host, b: Host) -> float:
    """Without BLAS, whose threads would spin against the framework's."""
    return float(np.einsum("i,i", a, b))

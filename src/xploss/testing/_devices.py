"""The places where a loss can run here: a backend, one of its devices and an engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from xploss._core.engine import EngineName, engine
from xploss._core.types import Array
from xploss.checking._formats import Host
from xploss.checking._frameworks import Framework, Jax, Torch

BACKENDS = ("numpy", "torch", "jax")


class Device(NamedTuple):
    backend: str
    name: str
    engine: EngineName
    framework: Framework
    handle: Any = None

    @property
    def dtypes(self) -> tuple[str, ...]:
        return ("float32", "float64", "float16", "bfloat16")[: 3 if self.backend == "numpy" else 4]

    def array(self, x: Host, dtype: str) -> Array:
        """A copy of `x` on the device, in `dtype` if it holds floats."""
        framework, floats = self.framework, x.dtype.kind == "f"
        if isinstance(framework, Torch):
            kind = getattr(framework.torch, dtype) if floats else None
            return framework.torch.tensor(x, dtype=kind, device=self.handle)
        if isinstance(framework, Jax):
            kind = framework.jax.numpy.dtype(dtype) if floats else x.dtype
            return framework.jax.device_put(np.array(x, kind), self.handle)
        return np.array(x, dtype if floats else x.dtype)

    @contextmanager
    def active(self, dtype: str) -> Iterator[None]:
        with engine(self.engine), self.framework.active(dtype), np.errstate(all="ignore"):
            yield


REFERENCE = Device("numpy", "cpu", "portable", Framework())


def _torch() -> list[Device]:
    framework = Torch()
    names = ["cpu", *(f"cuda:{i}" for i in range(framework.torch.cuda.device_count()))]
    engines: tuple[EngineName, ...] = ("fused", "portable")
    return [Device("torch", name, e, framework, name) for name in names for e in engines]


def _jax() -> list[Device]:
    framework = Jax()
    handles = dict.fromkeys([framework.jax.devices("cpu")[0], *framework.jax.local_devices()])
    names = {h: "cpu" if h.platform == "cpu" else f"{h.platform}:{h.id}" for h in handles}
    # JAX takes one path under every engine.
    return [Device("jax", name, "auto", framework, handle) for handle, name in names.items()]


def devices(backends: str | Sequence[str] | None = None) -> list[Device]:
    """Those of `backends`, or of every backend that is installed."""
    installed = [name for name in BACKENDS if find_spec(name)]
    wanted = [backends] if isinstance(backends, str) else backends
    if wanted is not None and (not wanted or set(wanted) - set(installed)):
        raise ValueError(
            f"check_loss: backends is {backends!r}. Pass any of those that are installed: "
            f"{', '.join(installed)}."
        )
    finders = {
        "numpy": lambda: [REFERENCE._replace(engine="fused"), REFERENCE],
        "torch": _torch,
        "jax": _jax,
    }
    return [device for name in dict.fromkeys(wanted or installed) for device in finders[name]()]

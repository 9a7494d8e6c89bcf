"""Results as text, and the description of the machine that goes with them."""

import os
import platform
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks.plan import INTERFACES, LINEAR
from benchmarks.race import Finish, Outcome
from benchmarks.startup import Startup

_PACKAGES = (
    "xploss numpy numba llvmlite torch triton jax optax scikit-learn liger-kernel transformers"
)
_ROW = "  {:38}{:15}{:>10}{:>13}{:>13}{:>9}{:>8}{:>9}  {}"
_VERDICTS = {True: "met", False: "MISSED"}


def hardware(device: str) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return {
        "cpu": models[0] if models else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "torch_threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "system": platform.platform(),
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def mebibytes(count: int | None) -> str:
    return "?" if count is None else f"{count / 2**20:,.1f} MiB"


def _line(finish: Finish) -> str:
    notes = [] if finish.right else ["WRONG RESULT"]
    notes += [] if finish.of_core is None else [f"{finish.of_core:.0%} of the core's speed"]
    notes += [f"{target}: {_VERDICTS[met]}" for target, met in finish.verdicts().items()]
    return _ROW.format(
        finish.label,
        finish.path or "",
        duration(finish.seconds),
        mebibytes(finish.peak_bytes),
        mebibytes(finish.scratch_bytes),
        f"{finish.floor_ratio:,.{2 if finish.floor_ratio < 100 else 0}f}x",
        f"{max(finish.errors):.0e}",
        "" if finish.speedup is None else f"{finish.speedup:.2f}x",
        ", ".join(notes),
    ).rstrip()


def table(outcome: Outcome) -> str:
    """The speed-up is over the best of the peers that the row races against.

    Memory is what a call adds to its inputs, and scratch is that less the results.
    """
    columns = ("path", "time", "memory", "scratch", "/ floor", "error", "speed-up", "target")
    head = _ROW.format("", *columns)
    basis = ", its three matrix products" if outcome.loss == LINEAR else ""
    title = f"\n{outcome.title} (floor {duration(outcome.floor_seconds)}{basis})"
    return "\n".join([title, head, *map(_line, outcome.finishes)])


def summary(outcomes: Sequence[Outcome]) -> str:
    """The cells that miss their target, worst first, and then each interface's figures."""
    cells = [(f, outcome) for outcome in outcomes for f in outcome.finishes if f.speedup]
    cells.sort(key=lambda cell: cell[0].speedup)
    lines = [
        f"{f.speedup:5.2f}x  {f.interface:16}{outcome.title}  (against {f.best_peer})"
        for f, outcome in cells
        if not f.met
    ]
    lines.append(f"\n{'':22}{'cells':>7}{'missed':>8}{'worst':>8}{'geometric mean':>16}")
    for interface in INTERFACES:
        for size in ("small", "large"):
            own = [f for f, outcome in cells if (f.interface, outcome.size) == (interface, size)]
            if own:
                mean = statistics.geometric_mean(f.speedup for f in own)
                lines.append(
                    f"{f'{interface}, {size}':22}{len(own):7}{sum(not f.met for f in own):8}"
                    f"{own[0].speedup:7.2f}x{mean:15.2f}x"
                )
    return "\n".join(lines)


def startup_line(startup: Startup) -> str:
    return (
        f"{startup.title}: {duration(startup.seconds)} on the {startup.path} path, "
        f"at most {duration(startup.limit)}: {_VERDICTS[startup.met]}"
    )

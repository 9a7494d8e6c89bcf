"""What a first call costs, in a new process with empty caches."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

_SCRIPT = """
import json, time
{setup}
start = time.perf_counter()
{timed}
seconds = time.perf_counter() - start
print(json.dumps([seconds, explanation.path]))
"""
_SHORT_SCORE = """
import numpy as np, xploss
explanation = xploss.explain(xploss.r2, np.array([4.0, 5, 6]), target=np.array([3.0, 5, 7]))
"""
_ARRAYS = """
import {library} as xp, xploss
p = xp.full((64, 64), 0.5, dtype=xp.float32, device="{device}")
t = {target}
"""
_TARGETS = {
    "mse": "p / 2",
    "sigmoid_cross_entropy": "p / 2",
    "softmax_cross_entropy": "xp.arange(64, device=p.device)",
}


class Start(NamedTuple):
    title: str
    loss: str
    interface: str
    script: str
    limit: float


@dataclass
class Startup:
    title: str
    seconds: float
    path: str
    limit: float
    met: bool


def starts(device: str) -> Iterator[Start]:
    if device == "cpu":
        script = _SCRIPT.format(setup="", timed=_SHORT_SCORE)
        yield Start("import xploss and one short r2", "r2", "numpy", script, 0.5)
    library = "numpy" if device == "cpu" else "torch"
    for loss, target in _TARGETS.items():
        script = _SCRIPT.format(
            setup=_ARRAYS.format(library=library, device=device, target=target),
            timed=f"explanation = xploss.explain(xploss.value_and_grad(xploss.{loss}), p, t)",
        )
        yield Start(f"first use of the {loss} kernel", loss, library, script, 2.0)


def run(start: Start) -> Startup:
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("XPLOSS_CACHE_DIR", "TRITON_CACHE_DIR"), empty)
        command = [sys.executable, "-c", start.script]
        seconds, path = json.loads(subprocess.check_output(command, env=os.environ | caches))
    return Startup(start.title, seconds, path, start.limit, seconds <= start.limit)

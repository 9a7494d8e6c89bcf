"""Time CTC, NT-Xent and circle loss against their peers, value and gradient together.

Each result is checked against float64 in the same run. The exit status is 1 if one of ours is off.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import torch
from torch.nn import functional

import xploss
from benchmarks import measure, report
from benchmarks.contestants import Contestant

SIZES = {
    "ctc": [(4, 50, 28, 10), (8, 200, 32, 40), (32, 1000, 32, 200), (16, 400, 5000, 80)],
    "ntxent": [(256, 128), (4096, 128)],
    "circle": [(256, 128), (4096, 128)],
    "memory": [(32_768, 128)],
}
"""(batch, time, classes, labels) for CTC, and (batch, features) for the others."""
SMOKE = {"ctc": [(2, 9, 5, 3)], "ntxent": [(8, 4)], "circle": [(8, 4)], "memory": [(16, 4)]}
TOLERANCE = 1e-3
"""Of the value, and of the gradient against its largest element."""

Loss = Callable[..., Any]


def torch_ctc(x: Any, labels: Any, lengths: Any, counts: Any) -> Any:
    """`x` lies time first in memory, as torch prefers."""
    found = x.transpose(0, 1).log_softmax(2)
    return functional.ctc_loss(found, labels, lengths, counts, reduction="sum") / len(x)


def optax_ctc(x: Any, labels: Any, lengths: Any, counts: Any) -> Any:
    frames, places = (jax.numpy.arange(a.shape[1]) for a in (x, labels))
    paddings = 1.0 * (frames >= lengths[:, None]), 1.0 * (places >= counts[:, None])
    return optax.losses.ctc_loss(x, paddings[0], labels, paddings[1]).mean()


def our_ctc(x: Any, labels: Any, lengths: Any, counts: Any) -> Any:
    return xploss.ctc(x, labels, lengths=lengths, target_lengths=counts)


def torch_ntxent(x: Any, labels: Any, rows: slice = slice(None)) -> Any:
    """SimCLR's form, which is quicker than a general one: the positive of `i` is ``i ^ 1``."""
    unit, own = functional.normalize(x), torch.arange(len(x), device=x.device)[rows]
    logits = (unit[rows] / 0.07 @ unit.T).scatter_(1, own[:, None], -math.inf)
    return functional.cross_entropy(logits, own ^ 1)


def plain_circle(xp: Any, logsumexp: Loss, x: Any, labels: Any, eye: Any) -> Any:
    """Keras's formula, without its wrappers."""
    s, same = x @ x.T, labels[:, None] == labels
    apart = xp.where(same & ~eye, 80 * (1.4 - s) * (0.6 - s), -math.inf)
    close = xp.where(same, -math.inf, 80 * (s + 0.4).clip(min=0) * (s - 0.4))
    total = logsumexp(apart, 1) + logsumexp(close, 1)
    return xp.logaddexp(total, xp.zeros_like(total)).mean()


def torch_circle(x: Any, labels: Any) -> Any:
    eye = torch.eye(len(x), dtype=torch.bool, device=x.device)
    return plain_circle(torch, torch.logsumexp, x, labels, eye)


def jax_circle(x: Any, labels: Any) -> Any:
    return plain_circle(jax.numpy, jax.nn.logsumexp, x, labels, jax.numpy.eye(len(x), dtype=bool))


LOSSES: dict[str, tuple[Loss, Loss, Loss]] = {
    "ctc": (our_ctc, torch_ctc, optax_ctc),
    "ntxent": (xploss.ntxent, torch_ntxent, optax.losses.ntxent),
    "circle": (xploss.circle, torch_circle, jax_circle),
}
"""Ours, the peer on torch and the peer on JAX."""


def inputs(loss: str, size: Sequence[int], rng: np.random.Generator) -> list[Any]:
    if loss == "ctc":
        batch, frames, classes, count = size
        x = rng.standard_normal((frames, batch, classes), np.float32).transpose(1, 0, 2)
        lengths = [rng.integers(n - n // 5, n + 1, batch) for n in (frames, count)]
        return [x, rng.integers(1, classes, (batch, count)), *lengths]
    x = rng.standard_normal(size, np.float32)
    return [x / np.linalg.norm(x, axis=1, keepdims=True), np.arange(len(x)) // 2]


def on_torch(loss: Loss, arrays: Sequence[Any], device: str) -> Contestant:
    x, *others = (torch.from_numpy(a).to(device) for a in arrays)
    x.requires_grad_()
    return Contestant(
        lambda: ((value := loss(x, *others)).detach(), *torch.autograd.grad(value, x))
    )


def on_jax(loss: Loss, arrays: Sequence[Any], device: str) -> Contestant:
    given = jax.device_put(list(arrays), jax.devices(device)[0])
    step = jax.jit(jax.value_and_grad(loss)).lower(*given).compile()

    def planned() -> int:
        plan = step.memory_analysis()
        return int(plan.temp_size_in_bytes + plan.output_size_in_bytes)

    return Contestant(lambda: step(*given), jax.block_until_ready, planned_bytes=planned)


def error(found: Sequence[Any], exact: Sequence[Any]) -> float:
    arrays = (x.numpy(force=True) if torch.is_tensor(x) else np.asarray(x) for x in found)
    gaps = [abs(a - b).max() / abs(b).max() for a, b in zip(arrays, exact, strict=True)]
    return float(np.max(gaps))


def race(loss: str, arrays: list[Any], device: str, smoke: bool) -> dict[str, dict[str, Any]]:
    ours, with_torch, with_jax = LOSSES[loss]
    field = {"xploss torch": on_torch(ours, arrays, device)}
    field["torch"] = on_torch(with_torch, arrays, device)
    if loss != "ctc" and not smoke:  # torch's CTC is one operator, which Inductor leaves alone
        field["torch compiled"] = on_torch(torch.compile(with_torch, dynamic=False), arrays, device)
    if device == "cpu":
        field["xploss numpy"] = Contestant(partial(xploss.value_and_grad(ours), *arrays))
    if device == "cpu" or jax.default_backend() == "gpu":
        field["xploss jax"] = on_jax(ours, arrays, device)
        field["jax" if loss == "circle" else "optax"] = on_jax(with_jax, arrays, device)

    wide = on_torch(with_torch, [arrays[0].astype(np.float64), *arrays[1:]], "cpu")
    exact = [x.numpy() for x in wide.run()]
    errors = {name: error(contestant.run(), exact) for name, contestant in field.items()}
    times = measure.seconds(field, device, measure.Effort(1 if smoke else 3, 0.02, 0))
    return {name: {"seconds": times[name], "error": errors[name]} for name in field}


def memory(arrays: list[Any], device: str) -> dict[str, dict[str, Any]]:
    """One call each. Peers would need several copies of the similarities, so XLA only plans."""
    x, labels = arrays
    # A peer can check the value in chunks. Checking the gradient would take as long again.
    with torch.no_grad():
        given, step = torch.from_numpy(x).to(device), min(len(x), 1024)
        parts = (slice(i, i + step) for i in range(0, len(x), step))
        exact = np.mean([float(torch_ntxent(given, labels, rows)) for rows in parts])
    ours, runs = on_torch(xploss.ntxent, arrays, device), []

    def timed() -> tuple[Any, ...]:
        start = time.perf_counter()
        value, gradient = ours.run()
        runs.append({"error": error([value], [exact]), "seconds": time.perf_counter() - start})
        return value, gradient

    peak = measure.peak_bytes(Contestant(timed), device)
    found = {"xploss torch": runs[0] | {"peak_bytes": peak}}
    for name, loss in (("xploss jax", xploss.ntxent), ("optax", optax.losses.ntxent)):
        found[name] = {"peak_bytes": measure.peak_bytes(on_jax(loss, arrays, "cpu"), "cpu")}
    return found


def show(title: str, results: dict[str, dict[str, Any]]) -> None:
    """Ours on NumPy and torch race the best peer on torch, and ours on JAX the one on JAX."""
    print(f"\n{title}")
    for name, result in results.items():
        rivals = ("jax", "optax") if name == "xploss jax" else ("torch", "torch compiled")
        times = [results[r]["seconds"] for r in rivals if "seconds" in results.get(r, ())]
        if name.startswith("xploss") and times:
            result["speedup"] = min(times) / result["seconds"]
        formats = {
            "seconds": report.duration,
            "error": "error {:.0e}".format,
            "peak_bytes": report.mebibytes,
            "speedup": "{:.2f}x".format,
        }
        cells = (form(result[key]) if key in result else "" for key, form in formats.items())
        print(f"  {name:16}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sequence", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--seed", type=int, help="default: a fresh one")
    add("--smoke", action="store_true", help="tiny inputs, to see that it runs")
    add("--out", type=Path, default=Path(__file__).parent / "results", help="folder for results")
    options = parser.parse_args(arguments)
    device, seed = options.device, np.random.SeedSequence(options.seed).entropy
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU. Pass --device cpu.")

    rng, races = np.random.default_rng(seed), []
    for loss, sizes in (SMOKE if options.smoke else SIZES).items():
        for size in sizes:
            arrays = inputs(loss, size, rng)
            if loss == "memory":
                results = memory(arrays, device)
            else:
                results = race(loss, arrays, device, options.smoke)
            show(f"{'ntxent' if loss == 'memory' else loss} {size}", results)
            races.append({"loss": loss, "size": size, "results": results})

    now = datetime.now(UTC)
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / f"sequence-{device}-{now:%Y%m%d-%H%M%S}.json"
    record = {"date": now.isoformat(timespec="seconds"), "seed": seed, "races": races}
    record |= {"hardware": report.hardware(device), "versions": report.versions()}
    file.write_text(json.dumps(record, indent=1) + "\n")
    print(f"\nWrote {file}")
    ours = (x for r in races for name, x in r["results"].items() if name.startswith("xploss"))
    return 0 if all(x.get("error", 0) <= TOLERANCE for x in ours) else 1


if __name__ == "__main__":
    sys.exit(main())

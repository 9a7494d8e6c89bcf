"""Scores more values than fit in memory: ``python -m benchmarks.out_of_core``.

Dask reads two float32 arrays of 1e4 ± 1 from files, chunk by chunk. Each file is a few chunks
long and is read over and over, so the page cache serves it, and the exact answer is known. Each
contestant has a process of its own, whose peak resident memory includes Python and its imports.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import xploss

_DISTINCT = 4
"""Chunks in each file."""
_SPEEDUP, _MEMORY, _DRIFT = 2.0, 1 << 30, 1e-5
_VERDICTS = {True: "met", False: "MISSED"}
_SCORES: dict[str, dict[str, Callable[[Any, Any], Any]]] = {
    "r2": {
        "xploss": lambda x, y: xploss.r2(x, target=y),
        # `var` merges moments in one pass. Subtracting the mean would hold every chunk.
        "plain Dask": lambda x, y: 1 - ((x - y) ** 2).mean() / y.var(),
    },
    "mse": {"xploss": xploss.mse, "plain Dask": lambda x, y: ((x - y) ** 2).mean()},
}


def _data(chunks: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    target = 1e4 + rng.uniform(-1, 1, (chunks, size))
    return (target + rng.normal(0, 0.3, target.shape)).astype("f4"), target.astype("f4")


def _exact(prediction: np.ndarray, target: np.ndarray, count: int) -> dict[str, float]:
    """In float64, for `count` chunks that cycle through the given ones."""
    repeats = np.bincount(np.arange(count) % len(target), minlength=len(target))
    prediction, target = prediction.astype(float), target.astype(float)

    def mean(x: np.ndarray) -> float:
        return float(np.average(x.mean(1), weights=repeats))

    mse = mean((prediction - target) ** 2)
    return {"mse": mse, "r2": 1 - mse / mean((target - mean(target)) ** 2)}


def _read(path: Path, size: int, block_id: tuple[int]) -> np.ndarray:
    return np.asarray(np.memmap(path, "f4", "r", 4 * size * (block_id[0] % _DISTINCT), (size,)))


def _race(score: str, contestant: str, folder: Path, count: int, size: int) -> dict[str, Any]:
    import dask.array as da

    def run(count: int) -> tuple[float, float]:
        start, layout = time.perf_counter(), {"chunks": ((size,) * count,), "meta": np.float32([])}
        x, y = (da.map_blocks(_read, folder / name, size, **layout) for name in "xy")
        value = float(_SCORES[score][contestant](x, y).compute(scheduler="threads"))
        return time.perf_counter() - start, value

    run(2)  # compiles the kernels
    seconds, value = min(run(count) for _ in range(3))
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {"seconds": seconds, "value": value, "peak_bytes": 1024 * int(peak)}


def _drift(values: int, size: int) -> dict[str, Any]:
    """R² from one float32 tally in ``lax.scan``, with an update for each `size` values."""
    import jax

    count, data = max(1, values // size), _data(64, size)

    def stream(x: Any, y: Any) -> Any:
        def step(total: xploss.Tally, i: Any) -> tuple[xploss.Tally, None]:
            return total + xploss.tally(xploss.r2, x[i % 64], target=y[i % 64]), None

        start = xploss.tally(xploss.r2, x[0], target=y[0]).empty()
        return jax.lax.scan(step, start, np.arange(count))[0].value()

    with jax.enable_x64(False):
        found, exact = float(jax.jit(stream)(*data)), _exact(*data, count)["r2"]
    error = abs(found - exact)
    return {"updates": count, "value": found, "exact": exact, "error": error, "met": error < _DRIFT}


def _compare(folder: Path, count: int, size: int) -> dict[str, Any]:
    data = _data(_DISTINCT, size)
    for name, array in zip("xy", data, strict=True):
        array.tofile(folder / name)
    exact, results = _exact(*data, count), {}
    for score, contestants in _SCORES.items():
        runs = {}
        for name in contestants:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                runs[name] = run = process.submit(_race, score, name, folder, count, size).result()
            run["error"] = abs(run["value"] - exact[score])
            print(
                f"{score:4}{name:11}{run['seconds']:8.2f} s{run['peak_bytes'] >> 20:6} MiB"
                f"   off by {run['error']:.1e}"
            )
        speedup = runs["plain Dask"]["seconds"] / runs["xploss"]["seconds"]
        met = speedup >= _SPEEDUP and runs["xploss"]["peak_bytes"] < _MEMORY
        print(f"{score:4}{speedup:.2f}x. Target {_SPEEDUP:g}x in under 1 GiB: {_VERDICTS[met]}")
        results[score] = {**runs, "exact": exact[score], "speedup": speedup, "met": met}
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--values", type=float, default=1e9, help="in each of the two arrays")
    parser.add_argument("--chunk", type=float, default=8e6, help="values in a Dask chunk")
    default = Path(__file__).parent / "results" / "out-of-core-cpu.json"
    parser.add_argument("--output", type=Path, default=default)
    options = parser.parse_args(argv)
    if min(options.values, options.chunk) < 2:
        parser.error("--values and --chunk must be at least 2")
    size = int(min(options.chunk, options.values))
    count = int(options.values) // size

    print(f"{count * size:,} values in chunks of {size:,}")
    with tempfile.TemporaryDirectory() as folder:
        scores = _compare(Path(folder), count, size)
    drift = _drift(count * size, min(size, 10_000))
    print(
        f"R² after {drift['updates']:,} float32 updates is off by {drift['error']:.1e}. "
        f"Target {_DRIFT:g}: {_VERDICTS[drift['met']]}"
    )

    from benchmarks.report import hardware, versions  # imports torch, so not in the contestants

    record = {"values": count * size, "chunk": size, "dask": scores, "drift": drift}
    record |= {"hardware": hardware("cpu"), "versions": versions()}
    options.output.write_text(json.dumps(record, indent=1) + "\n")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()

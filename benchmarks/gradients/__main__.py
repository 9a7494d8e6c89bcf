"""Scores the gradient checkers, and times a check of a million elements.

python -m benchmarks.gradients
"""

import argparse
import json
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

import xploss
from benchmarks.gradients import bugs, correct, later
from benchmarks.gradients.cases import by_error, kit
from benchmarks.gradients.score import CHECKERS, score

RESULTS = Path(__file__).parents[1] / "results"


def scores(frameworks, seeds):
    planted, right = bugs.BUGS + later.BUGS, correct.CORRECT + later.CORRECT
    print(f"A case counts only if the verdict is right on all {len(seeds)} seeds.\n")
    print("| Framework | Checker | Bugs caught | False alarms |\n|---|---|---|---|")
    for framework in frameworks:
        for name, checker in CHECKERS[framework].items():
            found = score(checker, framework, planted, right, seeds)
            caught = f"{found['bugs'] - len(found['missed'])} of {found['bugs']}"
            alarms = f"{len(found['false alarms'])} of {found['correct']}"
            print(f"| {framework} | `{name}` | {caught} | {alarms} |", flush=True)
            yield {"framework": framework, "checker": name, **found}


def timings(frameworks, size):
    """From a cold start: each time includes whatever the framework compiles."""
    for framework in frameworks:
        k = kit(framework)
        arrays = [k.array(x, "float32") for x in np.random.default_rng(0).normal(size=(2, size))]
        spoilt = k.array(np.where(np.arange(size) == size // 3, 3.0, 2.0), "float32")
        functions = {
            "a correct MSE": (by_error(k, k.xp.square, lambda e: 2 * e), True),
            "one wrong element": (by_error(k, k.xp.square, spoilt.__mul__), False),
        }
        for name, (function, right) in functions.items():
            start = time.perf_counter()
            passed = xploss.check_gradients(function, *arrays).passed
            seconds = time.perf_counter() - start
            if passed != right:
                raise SystemExit(f"{framework}: the verdict on {name} is wrong")
            print(f"{framework}, two arguments of {size:,} elements, {name}: {seconds:.2f} s")
            yield {"framework": framework, "function": name, "size": size, "seconds": seconds}


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("--only", choices=("score", "time"))
    parser.add_argument("--framework", action="append", choices=list(CHECKERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--out", type=Path, default=RESULTS, help="a folder")
    options = parser.parse_args(argv)
    frameworks = options.framework or list(CHECKERS)
    versions = {name: version(name) for name in ("xploss", *frameworks)}
    parts = {
        "time": lambda: {"timings": list(timings(frameworks, options.size))},
        "score": lambda: {
            "seeds": options.seeds,
            "scores": list(scores(frameworks, range(options.seeds))),
        },
    }
    for part in [options.only] if options.only else parts:
        text = json.dumps({"versions": versions, **parts[part]()}, indent=1)
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / f"gradients-{part}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

"""Race xploss against its peers, on value and gradient together.

The exit status is 1 if xploss gives a wrong result or a race fails to run. A missed speed
target is printed, and does not change it.
"""

import argparse
import json
import os
import secrets
import sys
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks import chart, contestants, measure, race, report, startup, suites, sweep
from benchmarks.inputs import NAMES
from benchmarks.plan import INTERFACES, LINEAR, RIVALS, Race


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--suite", choices=(*suites.SUITES, "sweep"), default="targets")
    for name, choices, text in (
        ("loss", (*NAMES, LINEAR, "cauchy"), "losses and scores"),
        ("interface", INTERFACES, "ways to call xploss"),
        ("peer", RIVALS, "ways to call a peer"),
        ("size", ("small", "large"), "input sizes, where start-up counts as small"),
    ):
        text = f"only these {text}: {', '.join(choices)}"
        add(f"--{name}", nargs="+", choices=choices, default=choices, metavar="NAME", help=text)
    add("--rounds", type=int, default=9, help="turns that each contestant gets (default: 9)")
    add("--quick", action="store_true", help="tiny inputs and one round, to test the runner")
    add("--seed", type=int, default=secrets.randbelow(2**32), help="default: a new one")
    add("--out", type=Path, default=Path(__file__).parent / "results", help="folder for results")
    return parser


def _plan(options: argparse.Namespace) -> tuple[list[Race], list[startup.Start]]:
    device = options.device
    usable = {name for name in {*INTERFACES, *RIVALS} if contestants.available(name, device)}
    if absent := sorted({*options.interface, *options.peer} - usable):
        print(f"Not installed, or not for {device}: {', '.join(absent)}")
    interfaces, rivals = usable & {*options.interface}, usable & {*options.peer}
    sweeping = options.suite == "sweep"
    suite = sweep.races(options.seed) if sweeping else suites.SUITES[options.suite](device)
    races = suites.narrowed(suite, options.loss, options.size, interfaces, rivals)
    starts = (
        startup.starts(device) if options.suite == "targets" and "small" in options.size else ()
    )
    return (
        [suites.shrunk(one) if options.quick else one for one in races],
        [start for start in starts if start.loss in options.loss and start.interface in interfaces],
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    device, seed = options.device, options.seed
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}. Pass 1 or more.")
    if device == "cuda":
        if not torch.cuda.is_available():
            parser.error("--device is cuda, but torch sees no GPU. Pass --device cpu.")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave torch some memory
    races, starts = _plan(options)
    if not races and not starts:
        parser.error(
            f"nothing in the {options.suite} suite passes these filters on {device}. "
            "Drop a filter, or pass --suite registry or --suite language."
        )
    options.out.mkdir(parents=True, exist_ok=True)

    effort = measure.Effort(options.rounds, 0.02, 2**28 if device == "cpu" else 2**30)
    effort = effort._replace(memory=options.suite != "sweep")
    if options.quick:
        effort = measure.Effort(1, 1e-4, 2**20)
    hardware, rate = report.hardware(device), measure.copy_rate(device, effort)
    machine = hardware["gpu"] or f"{hardware['cpu']}, {hardware['torch_threads']} threads"
    title = f"{options.suite} on {machine}, copy rate {rate / 1e9:,.1f} GB/s, seed {seed}"
    print(title)

    outcomes, failures = [], {}
    for one in (progress := tqdm(races, unit="race", leave=False, disable=None)):
        progress.set_description(str(one.work))
        try:
            outcomes.append(race.run(one, device, seed, effort, rate))
            tqdm.write(report.table(outcomes[-1]))
        except Exception:  # one failure must not cost a long run its other results
            failures[str(one.work)] = traceback.format_exc()
            tqdm.write(f"\n{one.work} FAILED\n{failures[str(one.work)]}")
        sys.stdout.flush()
    print()
    if options.suite == "sweep":
        print(report.summary(outcomes))
    startups = []
    for start in starts:
        startups.append(startup.run(start))
        print(report.startup_line(startups[-1]), flush=True)

    now = datetime.now(UTC)
    stem = options.out / f"{options.suite}-{device}-{now:%Y%m%d-%H%M%S}"
    record = {
        "date": now.isoformat(timespec="seconds"),
        **{name: getattr(options, name) for name in ("suite", "device", "seed", "quick")},
        "rounds": effort.rounds,
        "hardware": hardware,
        "versions": report.versions(),
        "copy_bytes_per_second": rate,
        "races": [asdict(outcome) for outcome in outcomes],
        "startup": [asdict(result) for result in startups],
        "failures": failures,
    }
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")
    draw = chart.scatter if options.suite == "sweep" else chart.draw
    draw(outcomes, title, stem.with_suffix(".png"))

    ours = [finish for outcome in outcomes for finish in outcome.finishes if finish.interface]
    verdicts = [met for finish in ours for met in finish.verdicts().values()]
    verdicts += [result.met for result in startups]
    wrong = sum(not finish.right for finish in ours)
    met = f"{sum(verdicts)} of {len(verdicts)} targets met. " if verdicts else ""
    print(f"{met}Wrong xploss results: {wrong}. Failed races: {len(failures)}.")
    print(f"Wrote {stem}.json and .png")
    return 1 if wrong or failures else 0


if __name__ == "__main__":
    sys.exit(main())

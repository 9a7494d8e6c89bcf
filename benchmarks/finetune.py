"""Fine-tune a language model with and without `xploss.transformers.patch`, and compare.

The text is the prose of Python's own language reference. Each run has a process of its own
and the same seed. The exit status is 1 if the two loss curves part.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import xploss
from benchmarks import measure, report
from benchmarks.contestants import Contestant

TOLERANCE = {"float32": 1e-3, "bfloat16": 5e-2}
"""The largest gap between the curves that counts as the same curve, in nats."""


@dataclass
class Run:
    losses: list[float]
    step_seconds: list[float]
    median_step_seconds: float
    """Leaves out the first step, which warms up, and the second, which measures memory."""
    peak_bytes: int | None
    """The most that a step adds to the weights and the optimiser's state."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--dtype", choices=TOLERANCE, default="float32", help="bfloat16 trains under autocast")
    add("--steps", type=int, default=10, help="default: 10")
    add("--batch", type=int, default=8, help="sequences in a step (default: 8)")
    add("--length", type=int, default=128, help="tokens in a sequence (default: 128)")
    add("--seed", type=int, default=0, help="default: 0")
    add("--out", type=Path, default=Path(__file__).parent / "results", help="folder for results")
    return parser


def _batches(options: argparse.Namespace) -> torch.Tensor:
    """Windows at random places in the text, shaped (steps, batch, length)."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    windows = tokens.unfold(0, options.length, 1)
    return windows[torch.randint(len(windows), (options.steps, options.batch))]


def train(options: argparse.Namespace, patched: bool) -> Run:
    device = options.device
    torch.manual_seed(options.seed)
    batches = _batches(options).to(device)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    model.to(device).train()
    if patched:
        xploss.transformers.patch(model)
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    losses: list[float] = []
    seconds: list[float] = []

    def step() -> tuple[()]:
        tokens, start = batches[len(losses)], time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=options.dtype == "bfloat16"):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())  # which waits for the device
        seconds.append(time.perf_counter() - start)
        return ()

    with measure.prompt_release():
        step()
        peak = measure.peak_bytes(Contestant(step), device)
    while len(losses) < options.steps:
        step()
    return Run(losses, seconds, statistics.median(seconds[2:]), peak)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    for name, least in (("steps", 3), ("batch", 1), ("length", 2)):
        if getattr(options, name) < least:
            parser.error(f"--{name} is {getattr(options, name)}. Pass {least} or more.")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU. Pass --device cpu.")
    options.out.mkdir(parents=True, exist_ok=True)

    runs = {}
    for name in ("plain", "patched"):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            runs[name] = process.submit(train, options, name == "patched").result()
    curves = torch.tensor([run.losses for run in runs.values()], dtype=torch.float64)
    gap = float((curves[0] - curves[1]).abs().max())
    same = gap <= TOLERANCE[options.dtype]

    size = f"{options.batch} x {options.length} tokens"
    print(f"{options.model}, {size}, {options.dtype} on {options.device}, seed {options.seed}")
    row = "{:12}{:>14}{:>14}".format
    print(row("", *runs))
    for step, losses in enumerate(curves.T.tolist(), 1):
        print(row(f"loss {step}", *(f"{loss:.6f}" for loss in losses)))
    print(row("median step", *(report.duration(run.median_step_seconds) for run in runs.values())))
    print(row("peak memory", *(report.mebibytes(run.peak_bytes) for run in runs.values())))
    print(f"Largest gap between the curves: {gap:.1e}{'' if same else ', TOO LARGE'}")

    now = datetime.now(UTC)
    file = options.out / f"finetune-{options.device}-{now:%Y%m%d-%H%M%S}.json"
    record = {
        "date": now.isoformat(timespec="seconds"),
        **{name: value for name, value in vars(options).items() if name != "out"},
        "hardware": report.hardware(options.device),
        "versions": report.versions(),
        "largest_gap": gap,
        **{name: asdict(run) for name, run in runs.items()},
    }
    file.write_text(json.dumps(record, indent=1) + "\n")
    print(f"Wrote {file}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())

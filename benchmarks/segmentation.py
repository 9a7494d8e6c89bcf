"""Time a whole training step of a small U-Net, with torch's losses and with ours.

The images and labels are random. Every contestant starts from the same weights, and the exit
status is 1 if their first losses or gradients differ.
"""

import argparse
import copy
import json
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import xploss
from benchmarks import measure, report
from benchmarks.contestants import Contestant

CLASSES = 21
TOLERANCE = 1e-4
"""Of the loss, and of the head's gradient against its norm."""

Loss = Callable[[Tensor, Tensor], Tensor]


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int] = (16, 32, 64)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        joined = [a + b for a, b in pairwise(widths)]
        self.up = nn.ModuleList(map(block, joined[::-1], widths[-2::-1]))
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(x := block(functional.max_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skip], 1))
        return self.head(x)


def torch_focal(logits: Tensor, labels: Tensor) -> Tensor:
    surprise = functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - torch.exp(-surprise)) ** 2 * surprise).mean()


LOSSES: dict[str, tuple[Loss, Loss]] = {
    "softmax_cross_entropy": (
        functional.cross_entropy,
        lambda logits, labels: xploss.softmax_cross_entropy(logits, labels, class_axis=1),
    ),
    "softmax_focal": (
        torch_focal,
        lambda logits, labels: xploss.softmax_focal(logits, labels, class_axis=1),
    ),
}
"""torch's, and ours."""


def trainer(model: nn.Module, loss: Loss, images: Tensor, labels: Tensor) -> Contestant:
    model = copy.deepcopy(model)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> tuple[Tensor, Tensor]:
        optimiser.zero_grad()
        value = loss(model(images), labels)
        value.backward()
        optimiser.step()
        return value.detach(), model.head.weight.grad

    return Contestant(step)


def race(name: str, options: argparse.Namespace) -> dict[str, dict[str, float | None]]:
    device, (theirs, ours) = options.device, LOSSES[name]
    model = UNet().to(device, memory_format=torch.channels_last)
    pixels = (options.size, options.size)
    images = torch.randn(options.batch, 3, *pixels).to(device, memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (options.batch, *pixels)).to(device)
    losses = {"torch": theirs, "xploss": ours}
    if options.rounds > 1:
        losses["torch, compiled loss"] = torch.compile(theirs, dynamic=False)
    field = {label: trainer(model, loss, images, labels) for label, loss in losses.items()}

    first = {label: contestant.run() for label, contestant in field.items()}
    times = measure.seconds(field, device, measure.Effort(options.rounds, 0.02, 0))
    results = {}
    for label, contestant in field.items():
        pairs = zip(first[label], first["torch"], strict=True)
        error = max(float((a - b).norm() / b.norm()) for a, b in pairs)
        with measure.prompt_release():
            peak = measure.peak_bytes(contestant, device)
        results[label] = {"seconds": times[label], "peak_bytes": peak, "error": error}
    return results


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.segmentation", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--batch", type=int, default=8, help="images in a step (default: 8)")
    add("--size", type=int, default=256, help="pixels along an image's side (default: 256)")
    add("--rounds", type=int, default=15, help="timed steps; 1 compiles nothing (default: 15)")
    add("--seed", type=int, default=torch.seed() % 2**32, help="default: a new one")
    add("--out", type=Path, default=Path(__file__).parent / "results", help="folder for results")
    options = parser.parse_args(arguments)
    if min(options.batch, options.rounds) < 1 or options.size < 8 or options.size % 4:
        parser.error("pass a --batch and --rounds of 1 or more, and a --size of 8, 12, 16, ...")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch sees no GPU. Pass --device cpu.")

    torch.manual_seed(options.seed)
    races = {name: race(name, options) for name in LOSSES}
    for name, results in races.items():
        print(f"\n{name}, {options.batch} x {CLASSES} x {options.size} x {options.size}")
        for label, result in results.items():
            cells = report.duration(result["seconds"]), report.mebibytes(result["peak_bytes"])
            print(f"  {label:22}{cells[0]:>12}{cells[1]:>12}   error {result['error']:.0e}")

    now = datetime.now(UTC)
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / f"segmentation-{options.device}-{now:%Y%m%d-%H%M%S}.json"
    record = {name: value for name, value in vars(options).items() if name != "out"}
    record |= {"date": now.isoformat(timespec="seconds"), "races": races}
    record |= {"hardware": report.hardware(options.device), "versions": report.versions()}
    file.write_text(json.dumps(record, indent=1) + "\n")
    print(f"\nWrote {file}")
    return 0 if all(results["xploss"]["error"] <= TOLERANCE for results in races.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Runs one race: checks every contestant, then times them together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import xploss
from benchmarks import contestants, inputs, measure
from benchmarks.contestants import Contestant, Tensors
from benchmarks.plan import Lane, Race

TOLERANCE = {"float32": 1e-4, "bfloat16": 2e-2}
"""The largest error that counts as right, relative to the float64 result's norm."""


@dataclass
class Finish:
    """One contestant's results. Those after `peak_bytes` are for xploss alone."""

    label: str
    errors: list[float]
    """Of the value, then of the gradient."""
    right: bool
    seconds: float
    floor_ratio: float
    peak_bytes: int | None
    interface: str | None = None
    path: str | None = None
    best_peer: str | None = None
    speedup: float | None = None
    target: str | None = None
    target_speedup: float | None = None
    met: bool | None = None


@dataclass
class Outcome:
    title: str
    loss: str
    shape: tuple[int, ...]
    dtype: str
    gradient: bool
    floor_seconds: float
    finishes: list[Finish]


def _error(found: Any, exact: torch.Tensor) -> float:
    if isinstance(found, np.ndarray | np.generic | float):
        found = torch.as_tensor(found)
    elif not isinstance(found, torch.Tensor):
        found = torch.from_dlpack(found)
    if found.shape != exact.shape:
        return float("inf")
    return float((found.detach() - exact).norm() / exact.norm())


def _check(contestant: Contestant, exact: Tensors) -> tuple[list[float], str]:
    """The errors of a first call, and the path that xploss took in it."""
    results: list[Any] = []
    path = xploss.explain(lambda: results.extend(contestant.run())).path
    errors = [_error(found, x) for found, x in zip(results, exact, strict=True)]
    return errors, path or "traced"


def _judge(finish: Finish, lane: Lane, peers: list[Finish], floor: float) -> None:
    best = min(peers, key=lambda peer: peer.seconds, default=None)
    allowed = lane.target.seconds(best.seconds if best else None, floor) if lane.target else None
    if best:
        finish.best_peer, finish.speedup = best.label, best.seconds / finish.seconds
        finish.target_speedup = best.seconds / allowed if allowed else None
    if allowed:
        finish.target, finish.met = str(lane.target), finish.seconds <= allowed


def run(race: Race, device: str, seed: int, effort: measure.Effort, copy_rate: float) -> Outcome:
    work = race.work
    torch.compiler.reset()  # past a few shapes, torch.compile refuses to compile a function again
    data = inputs.draw(work, device, seed)
    lanes = {f"xploss, {lane.interface}": lane for lane in race.lanes}
    field = {label: contestants.ours(lane.interface, work, data) for label, lane in lanes.items()}
    labels = {}
    for rival in dict.fromkeys(rival for lane in race.lanes for rival in lane.rivals):
        if found := contestants.peer(rival, work, data):
            labels[rival], field[found[0]] = found

    exact = contestants.reference(work, data)
    checks = {label: _check(contestant, exact) for label, contestant in field.items()}
    written = sum(x.numel() for x in exact) * data[0].element_size()
    floor = (sum(x.nbytes for x in data) + written) / copy_rate
    del exact

    finishes = {}
    for label, seconds in measure.seconds(field, device, effort).items():
        errors, peak = checks[label][0], measure.peak_bytes(field[label], device)
        right = all(error <= TOLERANCE[work.dtype] for error in errors)
        finishes[label] = Finish(label, errors, right, seconds, seconds / floor, peak)
    for label, lane in lanes.items():
        finish = finishes[label]
        finish.interface, finish.path = lane.interface, checks[label][1]
        _judge(finish, lane, [finishes[labels[r]] for r in lane.rivals if r in labels], floor)
    return Outcome(str(work), *work, floor, list(finishes.values()))

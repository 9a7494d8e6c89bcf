"""Runs one race: checks every contestant, then times them together."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

import xploss
from benchmarks import contestants, inputs, measure
from benchmarks.contestants import Contestant, Tensors
from benchmarks.plan import LAYERS, LINEAR, Lane, Race, Scratch, Work

TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 2e-2}
"""The largest error that counts as right, relative to the float64 result's norm."""


@dataclass
class Finish:
    """One contestant's results. Those after `scratch_bytes` are for xploss alone."""

    label: str
    errors: list[float]
    """Of the value, then of each gradient."""
    right: bool
    seconds: float
    floor_ratio: float
    peak_bytes: int | None
    scratch_bytes: int | None
    """The peak, less the results."""
    interface: str | None = None
    path: str | None = None
    best_peer: str | None = None
    speedup: float | None = None
    of_core: float | None = None
    """A drop-in layer's speed, as a share of the core call's."""
    target: str | None = None
    target_speedup: float | None = None
    met: bool | None = None
    also: dict[str, bool] = field(default_factory=dict)
    """Whether each of the lane's other targets was met."""

    def verdicts(self) -> dict[str, bool]:
        return ({self.target: bool(self.met)} if self.target else {}) | self.also


@dataclass
class Outcome:
    title: str
    loss: str
    size: str
    elements: int
    floor_seconds: float
    """Of the memory traffic, or for a linear loss of its three matrix products."""
    finishes: list[Finish]


def _error(found: Any, exact: torch.Tensor) -> float:
    if isinstance(found, np.ndarray | np.generic | float):
        found = torch.as_tensor(np.asarray(found))
    elif not isinstance(found, torch.Tensor):
        found = torch.from_dlpack(found)
    if found.shape != exact.shape:
        return float("inf")
    return float((found.detach() - exact).norm() / exact.norm().clamp(min=1e-300))


def _check(contestant: Contestant, exact: Tensors) -> tuple[list[float], str]:
    """The errors of a first call, and the path that xploss took in it."""
    results: list[Any] = []
    path = xploss.explain(lambda: results.extend(contestant.run())).path
    errors = [_error(found, x) for found, x in zip(results, exact, strict=True)]
    return errors, path or "traced"


def _judge(finish: Finish, work: Work, lane: Lane, peers: list[Finish], floor: float) -> None:
    best = min(peers, key=lambda peer: peer.seconds, default=None)
    allowed = lane.target.seconds(best.seconds if best else None, floor) if lane.target else None
    if best:
        finish.best_peer, finish.speedup = best.label, best.seconds / finish.seconds
        finish.target_speedup = best.seconds / allowed if allowed else None
    if allowed:
        finish.target, finish.met = str(lane.target), finish.seconds <= allowed
    for target in lane.also:
        found: float | None
        if isinstance(target, Scratch):
            found, limit = (
                finish.scratch_bytes,
                target.bytes(work, best.scratch_bytes if best else None),
            )
        else:
            found, limit = finish.seconds, target.seconds(best.seconds if best else None, floor)
        if found is not None and limit is not None:
            finish.also[str(target)] = found <= limit


def _entrants(variants: dict[str, Contestant], device: str, effort: measure.Effort) -> list[str]:
    """A rival at its defaults, and at its fastest other setting."""
    labels = list(variants)
    if len(labels) < 3:
        return labels
    tuned = {label: variants[label] for label in labels[1:]}
    times = measure.seconds(tuned, device, effort._replace(rounds=min(effort.rounds, 2)))
    return [labels[0], min(times, key=times.__getitem__)]


def run(race: Race, device: str, seed: int, effort: measure.Effort, copy_rate: float) -> Outcome:
    work = race.work
    torch.compiler.reset()  # past a few shapes, torch.compile refuses to compile a function again
    torch.cuda.empty_cache()  # JAX cannot use what torch holds in reserve
    data = inputs.draw(work, device, seed)
    lanes = {
        lane.interface if lane.interface in LAYERS else f"xploss, {lane.interface}": lane
        for lane in race.lanes
    }
    runners = {label: contestants.ours(lane.interface, work, data) for label, lane in lanes.items()}
    labels = {}
    for rival in dict.fromkeys(rival for lane in race.lanes for rival in lane.rivals):
        variants = contestants.variants(rival, work, data)
        labels[rival] = _entrants(variants, device, effort)
        runners |= {label: variants[label] for label in labels[rival]}

    exact, checks = contestants.reference(work, data), {}
    for label, contestant in runners.items():
        torch.cuda.empty_cache()
        checks[label] = _check(contestant, exact)
    written = sum(x.numel() for x in exact) * data[0].element_size()
    del exact

    products = {"floor": contestants.products(data)} if work.loss == LINEAR else {}
    times = measure.seconds(runners | products, device, effort)
    floor = times.pop("floor", (sum(x.nbytes for x in data) + written) / copy_rate)
    finishes = {}
    for label, seconds in times.items():
        errors = checks[label][0]
        peak = measure.peak_bytes(runners[label], device) if effort.memory else None
        right = all(error <= TOLERANCE[work.dtype] for error in errors)
        scratch = None if peak is None else max(peak - written, 0)
        finishes[label] = Finish(label, errors, right, seconds, seconds / floor, peak, scratch)
    for label, lane in lanes.items():
        finish = finishes[label]
        finish.interface, finish.path = lane.interface, checks[label][1]
        peers = [finishes[name] for rival in lane.rivals for name in labels[rival]]
        _judge(finish, work, lane, peers, floor)
        core = lane.interface in LAYERS and finishes.get(f"xploss, {LAYERS[lane.interface][1]}")
        if core and not work.selective:  # the peers' signatures have no place for our keywords
            finish.of_core = core.seconds / finish.seconds
    return Outcome(str(work), work.loss, race.size, data[0].numel(), floor, list(finishes.values()))

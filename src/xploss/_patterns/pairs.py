"""Losses on the similarities between embeddings, which are never all in memory.

This is the linear pattern: the *anchors* are its tokens, and the *references* its classes.
"""

import math
from collections.abc import Mapping
from typing import Any

from xploss._backends import evaluate
from xploss._backends.arrays import Arrays
from xploss._backends.base import Backend
from xploss._backends.per_shard import Work, per_shard
from xploss._core.call import Call, Frame, Kind, Values
from xploss._core.domains import Domain
from xploss._core.linear import ROW_LOSSES, Job, RowLoss
from xploss._core.types import Array
from xploss._patterns import partners, shapes
from xploss._patterns.composite import Composite, derived, real
from xploss._patterns.linear import checked_budget, differentiated, is_total
from xploss._patterns.pattern import shape_of

_SIDES = {"embeddings": "", "references": "reference_"}
"""Each array of vectors, and how the names of its target and mask start."""


class _Directions:
    """Vectors with nothing harmful in the dropped ones, and with `normalize`, of length 1."""

    def __init__(self, xp: Arrays, x: Array, keep: Array | None, normalize: bool) -> None:
        self.xp, self.normalize = xp, normalize
        self.vectors = x = x if keep is None else xp.where(keep[:, None], x, 0.0)
        if normalize:
            self.unit = 1.0 / xp.binade(xp.max(xp.abs(xp.detach(x)), axis=1, keepdims=True))
            x = x * self.unit
            squares = xp.sum(x * x, axis=1, keepdims=True)
            zero = squares == 0
            self.inverse = xp.where(zero, 0.0, 1.0 / xp.sqrt(xp.where(zero, 1.0, squares)))
            self.vectors = x * self.inverse

    def pulled_back(self, slope: Array) -> Array:
        """The gradient by the input, given that by `vectors`, for a library without autodiff."""
        if not self.normalize:
            return slope
        along = self.xp.sum(slope * self.vectors, axis=1, keepdims=True)
        return (slope - along * self.vectors) * self.inverse * self.unit


class Pairs(Composite):
    """Runs the loss `row` on chunks of anchors.

    Parameters
    ----------
    options
        Beyond those of `row`. Any of `temperature`, which divides the similarities, `normalize`,
        and the keywords that describe references.
    """

    def __init__(
        self,
        row: partners.Similarities,
        counted: partners.Counted,
        options: Mapping[str, Any],
        **domains: Domain,
    ) -> None:
        options = {**options, **row.options}
        data = ("embeddings", "target", *(["references"] if "references" in options else []))
        super().__init__(row.name, data, options, **domains, **row.domains)
        self.row, self.counted = row, counted
        self.divisor = partners.Count(row.name, counted, options).divisor
        ROW_LOSSES[self.name] = RowLoss(row, exact=True)

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        name, own = self.name, tuple(operands["embeddings"].shape)
        if ("references" in operands) != ("reference_target" in operands):
            raise TypeError(f"{name}: pass references and reference_target together, or neither.")
        for vectors in (name for name in _SIDES if name in operands):
            labels = f"{_SIDES[vectors]}target"
            shape, given = tuple(operands[vectors].shape), shape_of(operands[labels]) or ()
            if len(shape) != 2 or not shape[1] or shape[1:] != own[1:]:
                features = "features" if vectors == "embeddings" else own[1]
                raise ValueError(
                    f"{name}: {vectors} has shape {shape}. Pass shape (count, {features}), with "
                    "one vector in each row."
                )
            if given != shape[:1]:
                advice = f"{labels}[:, 0]" if given == (shape[0], 1) else "one label for each"
                raise ValueError(
                    f"{name}: {vectors} has shape {shape} but {labels} has shape {given}. "
                    f"Pass {advice}."
                )
        for key in self.domains:
            shapes.scalar(name, key, shape_of(operands[key]))
        frame = self.framed(own[:1], operands, kinds, settings)
        return partners.checked(name, operands, kinds, frame)

    def __call__(self, arguments: Values, budget: int | None) -> Any:
        budget = checked_budget(self.name, budget)
        if "references" in arguments and arguments["references"] is None:
            arguments = {name: x for name, x in arguments.items() if name != "references"}
        backend, call, given, seeds = self.prepared(arguments)

        def run(backend: Backend, given: Values, _: Any) -> list[Any]:
            return [self._run(backend, call, given, seeds, budget)]

        # Every anchor meets every reference, so each device takes all the embeddings.
        return per_shard(backend, Work(self.name, run, {}, ()), given)[0]

    def _run(
        self, backend: Backend, call: Call, given: Values, seeds: Values, budget: int | None
    ) -> Any:
        xp = Arrays(backend, call.dtype, backend.device(given["embeddings"]))
        choices, mode = dict(call.frame.choices), call.frame.mode
        job = Job(self.name, call.dtype, call.dtype, is_total(call.frame), budget)
        labels = partners.labelled(xp, given, choices["remove_diagonal"])

        sides, temperature = {}, given.get("temperature")
        with backend.quiet():
            for name in (name for name in _SIDES if name in given):
                x, keep = real(backend, call, given[name]), labels.get(f"{_SIDES[name]}mask")
                sides[name] = _Directions(xp, x, keep, choices.get("normalize", True))
            hidden = sides["embeddings"].vectors
            operands = {"projection": sides.get("references", sides["embeddings"]).vectors}
            if backend.owns(temperature):
                x = real(backend, call, temperature)
                temperature = xp.where(self.domains["temperature"].excludes(x), math.nan, x)
            # Folded into the anchors, the temperature gets its gradient along with theirs.
            operands["hidden"] = hidden = hidden if temperature is None else hidden / temperature
        operands |= {name: x for name, x in labels.items() if job.total or name != "weight"}
        operands |= {name: given[name] for name in self.row.options}

        def reduce(losses: Array) -> Array:
            if not job.total:
                return self.reducer(call, given, None)(losses)
            divisor = given.get("denominator")
            if mode == "mean" and divisor is None:
                divisor = partners.divisor(xp, self.counted, labels)
            arguments = {"target": losses, "reduction": mode, "denominator": divisor}
            return evaluate(self.reduction, arguments)

        if not seeds:
            return reduce(backend.checked(call, given, backend.linear(job, operands)[0]))
        self.allow(seeds, *sides, *given.keys() & {"temperature"})
        by = ("hidden", "projection")
        value, found = differentiated(backend, job, call, given, operands, by, reduce)
        with backend.quiet():
            slopes = _pulled_back(xp, sides, found, hidden, temperature)
        return derived(backend, value, seeds, given, slopes)


def _pulled_back(
    xp: Arrays, sides: dict[str, _Directions], found: Values, hidden: Array, temperature: Any
) -> Values:
    """The gradients by the call's arguments, from those `found` for the matrix product's."""
    slope, slopes = found["hidden"], {}
    if temperature is not None:
        slope = slope / temperature
        slopes["temperature"] = -xp.backend.sum(slope * hidden, (0, 1))
    if "references" in sides:
        slopes["references"] = sides["references"].pulled_back(found["projection"])
    else:
        slope = slope + found["projection"]
    return slopes | {"embeddings": sides["embeddings"].pulled_back(slope)}

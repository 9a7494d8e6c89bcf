"""The reduction that every loss ends with."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from xploss._core.call import BATCH, ENTRIES, KEPT, ROW, Axes, Frame, Slot, Space, Values
from xploss._core.statistics import Mean, Shrunk, Statistic, Sum, Total
from xploss._core.types import Shape, Value
from xploss._patterns import shapes
from xploss._patterns.pattern import Pattern, shape_of, with_row, without_row


class Loss(Pattern):
    """One number for each entry, then a weighted mean, a sum, or no reduction."""

    shared: ClassVar[Mapping[str, Any]] = {
        **Pattern.shared,
        "reduction": "mean",
        "axis": None,
        "denominator": None,
    }
    reduction = "mean"

    @property
    def streams(self) -> bool:
        """A subclass that computes in its own way gathers nothing."""
        return type(self).compute is Loss.compute

    def losses(self, space: Space, values: Values) -> Value:
        """The unreduced, unweighted loss."""
        raise NotImplementedError

    def counted(self, space: Space, values: Values, weight: Value | None) -> Value | None:
        """What each entry adds to the mean's divisor (None for 1)."""
        return weight

    def fixed(self, name: str, reduction: str, *keywords: str) -> "Loss":
        """A score that is this loss under one reduction, taking only `keywords`."""
        score = copy.copy(self)
        score.name, score.reduction, score.registered = name, reduction, ""
        score.keywords = {keyword: self.keywords[keyword] for keyword in keywords}
        return score

    @cached_property
    def divisor(self) -> "Loss":
        """The definition of the mean's divisor, which takes no prediction."""
        keywords = [name for name in self.keywords if name not in ("reduction", "denominator")]
        return self.fixed("total_weight", "divisor", *keywords)

    def frame(
        self,
        operands: Values,
        settings: Values,
        slots: dict[str, Slot],
        shape: Shape,
        row: int | None = None,
    ) -> Frame:
        name, axis = self.name, settings.get("axis")
        reduction = settings.get("reduction", self.reduction)
        if "reduction" in settings and reduction not in ("mean", "sum", "none"):
            raise ValueError(f'{name}: reduction is {reduction!r}. Pass "mean", "sum" or "none".')
        if reduction == "none" and axis is not None:
            raise ValueError(
                f'{name}: axis is {axis}, but reduction="none" reduces no axis. '
                'Leave axis out, or pass reduction="mean" or "sum".'
            )
        entries = without_row(shape, row)
        reduced = shapes.reduced_axes(name, axis, entries)
        roles = with_row(
            tuple(BATCH if a in reduced else KEPT for a in range(len(entries))), row, ROW
        )

        if "denominator" in operands:
            if reduction != "mean":
                raise ValueError(
                    f"{name}: denominator replaces the divisor of a mean, but reduction is "
                    f"{reduction!r}. Leave one of them out."
                )
            own = shape_of(operands["denominator"])
            if own:
                kept = tuple(n for n, role in zip(shape, roles, strict=True) if role == KEPT)
                shapes.per_entry(name, "denominator", own, kept)
                own = tuple(
                    own[roles[:i].count(KEPT)] if role == KEPT else 1
                    for i, role in enumerate(roles)
                )
            slots["denominator"] = Slot("denominator", "real", KEPT if own else 0, own)
        result = ENTRIES if reduction == "none" else KEPT
        return Frame(shape, roles, tuple(slots.values()), result, reduction)

    def _terms(self, space: Space, values: Values) -> tuple[Value, Values, Value | None]:
        """The weighted losses, the clean operands and each entry's weight."""
        values, keep, weight = self.entries(space, values)
        terms = self.losses(space, values)
        if "weight" in values:
            terms = weight * terms
        return terms if keep is None else space.xp.masked(keep, terms, 0.0), values, weight

    def gather(self, space: Space, values: Values) -> Statistic:
        batch = space.batch
        if space.mode == "divisor":
            values, _, weight = self.entries(space, values)
            return Total(Sum(_total(batch, self.counted(space, values, weight))))
        terms, values, weight = self._terms(space, values)
        if space.mode == "sum":
            return Total(Sum(batch.sum(terms)))
        shrink = batch.shrink
        total = Shrunk(Sum(batch.sum(terms * shrink)), shrink)
        if "denominator" in values:  # then the parts' values add up to the whole's
            given = Sum(values["denominator"])
            return Total(Sum(Mean(total, given, given).finish(space)))
        counted = self.counted(space, values, weight)
        divisor = Sum(_total(batch, counted))
        size = Sum(batch.sum(space.xp.abs(counted))) if "weight" in values else divisor
        return Mean(total, divisor, size)

    def compute(self, space: Space, values: Values) -> Value:
        if space.mode == "none":
            return self._terms(space, values)[0]
        return self.gather(space, values).finish(space)


def _total(batch: Axes, counted: Value | None) -> Value:
    return batch.size if counted is None else batch.sum(counted)

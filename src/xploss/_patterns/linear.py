"""Losses on the logits ``hidden @ projection.T + bias``, which are never all in memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from operator import index
from typing import Any

from xploss._backends import evaluate
from xploss._backends.base import Backend
from xploss._backends.linear.sweep import Sweep
from xploss._backends.per_shard import Work, leading, per_shard
from xploss._backends.seeds import seeded
from xploss._backends.shards import Cut
from xploss._core.call import ENTRIES, KEPT, Call, Frame, Kind, Slot, Space, Values, Violation
from xploss._core.linear import HEAD_OPERANDS, PER_TOKEN, ROW_LOSSES, Job, RowLoss, heads
from xploss._core.types import Array, Shape
from xploss._patterns import shapes
from xploss._patterns.classes import Classes
from xploss._patterns.composite import Composite, Shaped, derived, real
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import shape_of

_AXES = ("class_axis", "feature_axis")
_REDUCING = ("weight", "class_weight", "label_smoothing", "reduction", "axis", "denominator")
"""Keywords that mean nothing to a function with several outputs."""


class Linear(Composite):
    """Runs the loss `row` on chunks of logits.

    Parameters
    ----------
    row
        Gives the function its name, and its keywords.
    factors, predicts
        As in `RowLoss`.
    """

    def __init__(
        self,
        row: Loss,
        factors: tuple[str, ...] = ("weight",),
        predicts: bool = False,
    ) -> None:
        self.row, self.has_labels = row, isinstance(row, Classes)
        others = ("target",) if self.has_labels else ("teacher_hidden", "teacher_projection")
        super().__init__(row.name, ("hidden", "projection", *others), {}, **row.domains)
        biases = ("bias",) if self.has_labels else ("bias", "teacher_bias")
        unused = (*factors, *_REDUCING) if len(factors) > 1 else ()
        keywords = {k: v for k, v in row.keywords.items() if k not in (*_AXES, *unused)}
        self.keywords = {**dict.fromkeys(biases), **keywords}
        self.divisor = (row if self.has_labels else self.reduction).divisor
        ROW_LOSSES[self.name] = RowLoss(row, factors, predicts)

    # Checks

    def _logits(self, operands: Values, kinds: Mapping[str, Kind], head: tuple[str, ...]) -> Shape:
        hidden, projection, bias = head
        x, matrix = tuple(operands[hidden].shape), tuple(operands[projection].shape)
        for name in head:
            if name in operands and kinds[name] != "real":
                raise TypeError(f"{self.name}: {name} holds integers or booleans. Pass floats.")
        if not x or len(matrix) != 2 or x[-1] != matrix[1] or 0 in matrix:
            flipped = len(matrix) == 2 and x[-1:] == matrix[:1] and 0 not in matrix
            advice = f"{projection}.T" if flipped else "(..., features) and (classes, features)"
            raise ValueError(
                f"{self.name}: {hidden} has shape {x} and {projection} has shape {matrix}, but "
                f"their last axes must match, and neither may be empty. Pass {advice}."
            )
        if bias in operands and shape_of(operands[bias]) != matrix[:1]:
            raise ValueError(
                f"{self.name}: {bias} has shape {shape_of(operands[bias]) or ()}, but there are "
                f"{matrix[0]} classes. Pass one value for each class."
            )
        return (*x[:-1], matrix[0])

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        logits = {r: Shaped(self._logits(operands, kinds, h)) for r, h in heads(operands).items()}
        shape = logits["prediction"].shape
        if not self.has_labels and logits["target"].shape != shape:
            raise ValueError(
                f"{self.name}: the student's logits have shape {shape}, but the teacher's have "
                f"shape {logits['target'].shape}. Pass the same tokens and classes for both."
            )
        if self.has_labels and tuple(operands["target"].shape) != shape[:-1]:
            raise ValueError(
                f"{self.name}: hidden has shape {tuple(operands['hidden'].shape)} but target has "
                f"shape {tuple(operands['target'].shape)}. Pass labels of shape {shape[:-1]}."
            )
        if self.has_labels and kinds["target"] == "real":
            raise TypeError(f"{self.name}: target holds floats. Pass integer labels.")
        for name in self.row.options:
            if name in operands:
                shapes.scalar(self.name, name, shape_of(operands[name]))
        frame = self.row.arrange(operands | logits, kinds, settings)
        own = [Slot(name, "real", 0, ()) for name in HEAD_OPERANDS if name in operands]
        return frame._replace(slots=(*own, *(s for s in frame.slots if s.name not in logits)))

    def violations(self, space: Space, values: Values) -> Iterator[Violation]:
        return self.row.violations(space, values)

    # Running

    def __call__(self, arguments: Values, budget: int | None) -> Any:
        """The reduced loss, or a list of per-token outputs if the row loss has several."""
        budget = checked_budget(self.name, budget)
        backend, call, given, seeds = self.prepared(arguments)
        frame, typed = call.frame, _typed(backend, call, given)
        several = len(ROW_LOSSES[self.name].factors) > 1
        total = not several and is_total(frame)
        unused = ("denominator",) if total else ("denominator", "weight")
        operands = {name: x for name, x in typed.items() if name not in unused}
        product = backend.product_dtype([given[n] for n in self.data if n != "target"], call.dtype)
        dtype = "float64" if product == "float64" else "float32"
        job = Job(self.name, dtype, product, total, budget)
        reduce = partial(self._reduce, backend, call, arguments.get("axis"), typed)

        if seeds:
            if job.row.predicts:
                self.refuse("none")
            self.allow(seeds, *(name for name in HEAD_OPERANDS if name in given))
            flat = _flat(backend, operands)
            kept = None if total else _shaped(backend, operands, flat.get("mask"))
            reduce = partial(reduce, kept=kept)
            value, slopes = differentiated(backend, job, call, given, flat, [*seeds], reduce)
            return derived(backend, value, seeds, given, slopes)

        def run(backend: Backend, operands: Values, cut: Cut | None) -> list[Array]:
            """The outputs, and after those for each token, which tokens were kept."""
            flat = _flat(backend, operands)
            outputs = backend.linear(job._replace(cut=cut), flat)
            if total:
                return outputs
            outputs += [flat["mask"]] if "mask" in flat and not several else []
            return [_shaped(backend, operands, x) for x in outputs]

        entries, rank = frame.extent(ENTRIES), len(frame.shape) - 1
        places = {
            name: leading(x, rank) if name in PER_TOKEN else leading(x, 1, rank)
            for name, x in operands.items()
        }
        work = Work(self.name, run, places, entries, frame.shape[-1], total)
        outputs = per_shard(backend, work, operands)
        backend.checked(call, given, outputs[0])
        return outputs if several else reduce(*outputs)

    def _reduce(
        self,
        backend: Backend,
        call: Call,
        axis: Any,
        given: Values,
        losses: Array,
        kept: Array | None = None,
    ) -> Array:
        """Finish `losses`, which are per token and unweighted, or else their weighted total."""
        frame, selection = call.frame, {"axis": axis, "weight": given.get("weight")}
        keywords = {"reduction": frame.mode} | (
            {} if is_total(frame) else selection | {"mask": kept}
        )
        if frame.mode == "mean" and "denominator" in given:
            keywords["denominator"] = given["denominator"]
        elif frame.mode == "mean":
            counted = (
                given["target"] if self.has_labels else backend.detach(given["hidden"])[..., 0]
            )
            selection |= {name: given[name] for name in ("mask", "ignore_index") if name in given}
            if "class_weight" in given:
                selection["class_weight"] = real(backend, call, given["class_weight"])
            keywords["denominator"] = evaluate(self.divisor, {"target": counted, **selection})
        return evaluate(self.reduction, {"target": losses, **keywords})


def _typed(backend: Backend, call: Call, given: Values) -> Values:
    """The operands, with labels, mask and weight as arrays of the dtypes that the chunks take."""
    xp, device, typed = backend.xp, backend.device(given["hidden"]), dict(given)
    dtypes = {"target": backend.index_dtype(), "mask": xp.bool, "weight": getattr(xp, call.dtype)}
    for name in (name for name in dtypes if name in given):
        x, dtype = given[name], dtypes[name]
        x = xp.full((), x, dtype=dtype, device=device) if shape_of(x) is None else x
        typed[name] = xp.astype(x, dtype, copy=False)
    return typed


def _flat(backend: Backend, given: Values) -> Values:
    """The operands with one axis of tokens, and with ignored labels folded into the mask."""
    xp, entries = backend.xp, tuple(given["hidden"].shape[:-1])
    count, operands = math.prod(entries), {k: v for k, v in given.items() if k != "ignore_index"}
    for name in (name for name in PER_TOKEN if name in given):
        x = given[name]
        if name in HEAD_OPERANDS:
            operands[name] = xp.reshape(x, (count, x.shape[-1]))
        else:
            operands[name] = xp.reshape(xp.broadcast_to(x, entries), (count,))
    if "ignore_index" in given:
        counts = operands["target"] != given["ignore_index"]
        operands["mask"] = counts & operands["mask"] if "mask" in operands else counts
    return operands


def _shaped(backend: Backend, given: Values, flat: Array | None) -> Array | None:
    return None if flat is None else backend.xp.reshape(flat, tuple(given["hidden"].shape[:-1]))


def differentiated(
    backend: Backend,
    job: Job,
    call: Call,
    given: Values,
    operands: Values,
    by: Sequence[str],
    reduce: Callable[[Array], Array],
) -> tuple[Array, Values]:
    """The reduced loss and its gradients by head operands, for a library without autodiff."""
    xp = backend.xp
    with backend.quiet():
        sweep = Sweep(backend, backend.products(), job, operands, by=by if job.total else ())
        losses = backend.checked(call, given, sweep.outputs[0])
        shape = () if job.total else call.frame.extent(ENTRIES)
        value, (scale,) = seeded(reduce, [xp.reshape(losses, shape)])
        if not job.total:
            factors, scale = {"weight": xp.reshape(scale, (-1,))}, 1.0
            sweep = Sweep(backend, backend.products(), job, operands, factors, by)
        for slope in sweep.gradients.values():
            slope *= scale
    return value, sweep.gradients


def checked_budget(function: str, budget: int | None) -> int | None:
    if budget is not None and (not isinstance(budget, Integral) or budget is True or budget <= 0):
        raise ValueError(
            f"{function}: memory_budget is {budget!r}. Pass a positive whole number of bytes."
        )
    return budget and index(budget)


def is_total(frame: Frame) -> bool:
    return frame.mode != "none" and KEPT not in frame.roles

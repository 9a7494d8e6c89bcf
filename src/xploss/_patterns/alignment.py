"""Losses that sum over the alignments of a sequence of frames with a shorter one of labels."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xploss._backends import lattice as paths
from xploss._backends.base import Backend
from xploss._backends.lattice.portable import history
from xploss._backends.per_shard import Work, leading, per_shard
from xploss._backends.seeds import seeded
from xploss._core.call import Call, Frame, Kind, Space, Values, Violation
from xploss._core.domains import Domain
from xploss._core.lattice import Lattice
from xploss._core.types import Array
from xploss._patterns.composite import Composite, GivenRows, derived, kept, real
from xploss._patterns.pattern import shape_of

_OPTIONS = {
    "lengths": None,
    "target_lengths": None,
    "frame_mask": None,
    "blank": 0,
    "zero_infinity": False,
    "per_label": False,
}
_DOMAINS = {
    "target": Domain(
        "a class number, at least 0 and below {count}, and not the blank",
        advice="If it is padding, pass target_lengths.",
    ),
    "lengths": Domain("between 0 and the {count} frames that there are"),
    "target_lengths": Domain("between 0 and the {count} labels that target has room for"),
}


class _Sequences:
    """A call's labels and lengths. Those that are dropped or wrong are made harmless."""

    def __init__(self, backend: Backend, given: Values, keep: Array | None) -> None:
        self.backend, self.given, self.keep = backend, given, keep
        xp, (self.batch, time, classes) = backend.xp, given["prediction"].shape
        self.index = {"dtype": backend.index_dtype(), "device": backend.device(given["prediction"])}
        self.faults: dict[str, tuple[Array, int]] = {}
        """For each operand, where it is outside its domain, and the size that bounds that."""

        labels = xp.astype(given["target"], backend.index_dtype(), copy=False)
        self.blank = given["blank"] % classes
        self.counts, counted = self._prefix("target_lengths", labels.shape[1])
        stray = counted & ((labels < 0) | (labels >= classes) | (labels == self.blank))
        self.faults["target"] = stray, classes
        self.labels = backend.where(counted & ~stray, labels, self.blank)
        _, self.frames = self._prefix("lengths", time)
        if "frame_mask" in given:
            self.frames = self.frames & xp.astype(given["frame_mask"], xp.bool, copy=False)

    def _prefix(self, name: str, size: int) -> tuple[Array, Array]:
        """The lengths called `name`, and the positions within them."""
        xp, where = self.backend.xp, self.backend.where
        if name in self.given:
            lengths = xp.astype(self.given[name], self.index["dtype"], copy=False)
        else:
            lengths = xp.full((self.batch,), size, **self.index)
        if self.keep is not None:
            lengths = where(self.keep, lengths, 0)
        if name in self.given:
            self.faults[name] = (wrong := (lengths < 0) | (lengths > size)), size
            lengths = where(wrong, 0, lengths)
        return lengths, xp.arange(size, **self.index) < lengths[:, None]

    def faulty(self) -> Array:
        xp = self.backend.xp
        first, *others = (x if x.ndim == 1 else xp.any(x, axis=1) for x, _ in self.faults.values())
        for other in others:
            first = first | other
        return first

    def lattice(self) -> Lattice:
        """A state for each label, with blanks around them. Equal labels need the blank between."""
        xp, labels = self.backend.xp, self.labels
        end = xp.full((self.batch, 1), self.blank, **self.index)
        pairs = xp.stack([xp.full_like(labels, self.blank), labels], axis=2)
        symbols = xp.concat([xp.reshape(pairs, (self.batch, 2 * labels.shape[1])), end], axis=1)
        earlier = xp.concat([end, end, symbols], axis=1)[:, :-2]
        return Lattice(symbols, symbols != earlier, 2 * self.counts + 1, self.frames)


class Alignment(Composite):
    """Minus the log-probability that the frames spell the labels, given a class for blanks."""

    def __init__(self, name: str) -> None:
        super().__init__(name, ("prediction", "target"), _OPTIONS, **_DOMAINS)
        self.divisor = GivenRows(name, _OPTIONS).divisor

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        name, shape = self.name, tuple(operands["prediction"].shape)
        target, blank = tuple(operands["target"].shape), operands["blank"]
        if len(shape) != 3 or not shape[2]:
            advice = "prediction[None] and target[None]" if len(shape) == 2 else "that shape"
            raise ValueError(
                f"{name}: prediction has shape {shape}, but must be (batch, time, classes), with "
                f"at least one class. Pass {advice}."
            )
        if len(target) != 2 or target[0] != shape[0]:
            flipped = len(target) == 2 and target[0] == shape[1]
            advice = "Swap the first two axes of prediction" if flipped else "Pad the labels"
            raise ValueError(
                f"{name}: prediction has shape {shape} but target has shape {target}. They must "
                f"be (batch, time, classes) and (batch, labels). {advice}."
            )
        if not isinstance(blank, int):
            raise TypeError(f"{name}: blank is {blank!r}. Pass a Python integer.")
        if not -shape[2] <= blank < shape[2]:
            raise ValueError(
                f"{name}: blank is {blank}, but there are {shape[2]} classes. Pass a number from "
                f"{-shape[2]} to {shape[2] - 1}."
            )
        expected = {"lengths": shape[:1], "target_lengths": shape[:1], "frame_mask": shape[:2]}
        for key in ("target", *expected):
            if key not in operands:
                continue
            own = shape_of(operands[key]) or ()
            if kinds[key] == "real":
                advice = "booleans" if key == "frame_mask" else "integers"
                raise TypeError(f"{name}: {key} holds floats. Pass {advice}.")
            if key != "target" and own != expected[key]:
                raise ValueError(
                    f"{name}: {key} has shape {own}, but prediction has shape {shape}. "
                    f"Pass shape {expected[key]}."
                )
        return self.framed(shape[:1], operands, kinds, settings)

    def violations(self, space: Space, values: Values) -> Iterator[Violation]:
        given = values | {"blank": int(values["blank"])}
        sequences = _Sequences(space.xp.backend, given, values.get("mask"))
        for name, (where, count) in sequences.faults.items():
            domain = self.domains[name]
            yield Violation(name, where, domain._replace(text=domain.text.format(count=count)))

    def _inputs(self, backend: Backend, call: Call, given: Values) -> tuple[Array, _Sequences]:
        logits, own = given["prediction"], backend.dtype_name(given["prediction"])
        if "float" not in own or backend.precision(own) != call.dtype:
            logits = real(backend, call, logits)
        return logits, _Sequences(backend, given, kept(backend, call, given))

    def _per_shard(
        self, backend: Backend, call: Call, given: Values, run: Callable[[Array, _Sequences], Array]
    ) -> Array:
        """`run` on whole sequences, of which each device may have some."""

        def local(backend: Backend, given: Values, _: Any) -> list[Array]:
            frame = call.frame._replace(shape=tuple(given["prediction"].shape[:1]))
            return [run(*self._inputs(backend, call._replace(frame=frame), given))]

        operands = {name: x for name, x in given.items() if name not in ("weight", "denominator")}
        places = {name: leading(x, 1) for name, x in operands.items()}
        (found,) = per_shard(backend, Work(self.name, local, places, call.frame.shape), operands)
        return backend.checked(call, given, found)

    def __call__(self, arguments: Values) -> Any:
        backend, call, given, seeds = self.prepared(arguments)
        where, choices = backend.where, dict(call.frame.choices)
        reduce = self.reducer(call, given, arguments.get("axis"))

        def scaled(x: Array, sequences: _Sequences) -> Array:
            if not choices["per_label"]:
                return x
            return x / real(backend, call, where(sequences.counts > 0, sequences.counts, 1))

        def finished(losses: Array, sequences: _Sequences) -> Array:
            if choices["zero_infinity"]:
                losses = where(losses == math.inf, 0.0, losses)
            return where(sequences.faulty(), math.nan, scaled(losses, sequences))

        def run(logits: Array, sequences: _Sequences) -> Array:
            losses = paths.losses(backend, self.name, logits, sequences.lattice())
            return finished(losses, sequences)

        if not seeds:
            return reduce(self._per_shard(backend, call, given, run))
        self.allow(seeds, "prediction")
        logits, sequences = self._inputs(backend, call, given)
        losses, slope = paths.with_slope(backend, self.name, logits, sequences.lattice())
        losses = backend.checked(call, given, finished(losses, sequences))
        value, (scales,) = seeded(reduce, [losses])
        slopes = {"prediction": slope(scaled(scales, sequences))}
        return derived(backend, value, seeds, given, slopes)

    def states(self, arguments: Values) -> tuple[Backend, Array]:
        """Each state's log-probability before the first frame and after each."""
        backend, call, given, seeds = self.prepared(arguments)
        if seeds:
            self.refuse("none")
        self.note(backend, "no kernel keeps every state's probability")

        def run(logits: Array, sequences: _Sequences) -> Array:
            found = history(backend, logits, sequences.lattice())
            return backend.where(sequences.faulty()[:, None, None], math.nan, found)

        return backend, self._per_shard(backend, call, given, run)

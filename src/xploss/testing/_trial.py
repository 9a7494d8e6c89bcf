"""What every loss and score promises, as checks that run on any device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from xploss._core.call import Values
from xploss._patterns import Score
from xploss._patterns.pairs import Pairs
from xploss._tally import tally
from xploss._tools import explain, total_weight, value_and_grad
from xploss.checking import check_gradients
from xploss.checking._formats import FORMATS, Host, peak
from xploss.testing._contract import Contract
from xploss.testing._devices import REFERENCE, Device
from xploss.testing._table import Row

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}
"""For inputs in each dtype, as a share of the result's largest element."""


def run(contract: Contract, device: Device, full: bool = True) -> Row:
    """Without `full`, only float32 values and gradients, with weights and masked NaN."""
    trial = _Trial(contract, device)
    with trial.check("masks and weights"):
        trial.compare(contract.plain | contract.selection, "float32", poisoned=True)
    if full:
        for dtype in device.dtypes:
            with trial.check(dtype):
                trial.compare(contract.plain, dtype)
        with trial.check("reductions"):
            trial.reductions()
        with trial.check("tally"):
            trial.tally()
    if (full or device == REFERENCE) and trial.differentiates:
        with trial.check("check_gradients"):
            trial.gradients(probes=full)
    path = "+".join(dict.fromkeys(trial.paths))
    value, gradient = (max(errors, default=None) for errors in trial.errors.values())
    failures = tuple(trial.failures)
    return Row(contract.name, device.backend, device.name, path, value, gradient, failures)


class _Trial:
    """A contract on one device."""

    def __init__(self, contract: Contract, device: Device) -> None:
        self.contract, self.device = contract, device
        self.differentiates = contract.on_numpy or device.backend != "numpy"
        self.paths: list[str] = []
        self.failures: list[str] = []
        self.errors: dict[str, list[float]] = {"value": [], "gradient": []}
        """Those in float32."""

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except AssertionError as error:
            self.failures.append(f"{name}: {error}")
        except Exception as error:  # a fault on one device must not hide the other rows
            self.failures.append(f"{name}: {type(error).__name__}: {error}")

    def close(self, what: str, got: Host, expected: Any, dtype: str = "float32") -> None:
        expected = np.asarray(expected)
        _require(got.shape == expected.shape, f"{what} has shape {got.shape}, not {expected.shape}")
        _require(
            np.isfinite(expected).all(),
            f"{what} is not finite in float64. If the inputs are outside the loss's domain, give "
            "elementwise_loss its domains, or give check_loss a prediction and a target.",
        )
        gaps = np.nan_to_num(np.abs(got - expected), nan=math.inf)
        error = float(gaps.max()) / (peak(expected) or 1.0)
        if dtype == "float32":
            self.errors["gradient" if what == "the gradient" else "value"].append(error)
        worst = np.unravel_index(gaps.argmax(), gaps.shape)
        place = str([int(i) for i in worst]) if worst else ""
        underflow = FORMATS[dtype].tiny * FORMATS[dtype].eps
        _require(
            error <= _TOLERANCES[dtype] or gaps.max() <= underflow,
            f"{what}{place} is {got[worst]:.8g}, but should be {expected[worst]:.8g}",
        )

    def _differentiated(self, device: Device, arguments: Values, dtype: str) -> tuple[Any, str]:
        contract, framework = self.contract, device.framework
        with device.active(dtype):
            first, others = contract.placed(device, arguments, dtype)
            call = partial(contract.result, **others)
            staged = framework.stage(value_and_grad(call) if self.differentiates else call)
            results: list[Any] = []
            path = explain(lambda: results.append(staged(first))).path
        for name, x in {contract.first: first, **others}.items():
            if isinstance(arguments[name], np.ndarray):
                same = np.array_equal(framework.read(x), arguments[name], equal_nan=True)
                _require(same, f"{name} was changed in place")
        return list(results[0]) if self.differentiates else results, path

    def compare(self, arguments: Values, dtype: str, poisoned: bool = False) -> None:
        """The value and the gradient, against the formula's on the same numbers in float64."""
        contract, framework = self.contract, self.device.framework
        arguments = {
            name: FORMATS[dtype].round(x.astype(np.float64)) if _is_float(x) else x
            for name, x in arguments.items()
        }
        reference = REFERENCE if contract.on_numpy else self.device._replace(engine="portable")
        expected = self._differentiated(reference, arguments, "float64")[0]
        for name in contract.per_entry if poisoned else ():
            arguments[name] = arguments[name].copy()
            arguments[name][~contract.mask] = np.nan if _is_float(arguments[name]) else 99
        results, path = self._differentiated(self.device, arguments, dtype)
        self.paths += path.split("+")
        working = "float64" if dtype == "float64" else "float32"
        kinds = {"the value": working, "the gradient": dtype}
        for (what, kind), x, truth in zip(kinds.items(), results, expected, strict=False):
            _require(framework.dtype(x) == kind, f"{what} is {framework.dtype(x)}, not {kind}")
            self.close(what, framework.read(x), reference.framework.read(truth), dtype)

    def reductions(self) -> None:
        """Each reduction, against arithmetic on the unreduced losses."""
        contract = self.contract
        if "reduction" not in contract.takes:
            return
        selection = contract.selection
        call, weight = contract.plain | selection, selection["weight"] * selection["mask"]
        terms, divisor = weight * contract.losses, weight.sum()
        if isinstance(contract.definition, Pairs):  # a mask changes the others' partners too
            terms = contract.value(REFERENCE, call | {"reduction": "none"})
        if isinstance(contract.definition, Pairs) or "class_weight" in call:
            keywords = {name: x for name, x in call.items() if name != contract.first}
            divisor = total_weight(contract.loss, **keywords)
        variants: dict[str, tuple[Values, Any]] = {
            "the unreduced loss": ({"reduction": "none"}, terms),
            "the sum over axis 0": ({"reduction": "sum", "axis": 0}, terms.sum(0)),
            "the mean": ({}, terms.sum() / divisor),
            "the mean with a denominator": ({"denominator": 7.0}, terms.sum() / 7),
            "the mean of nothing": ({"mask": np.zeros_like(contract.mask)}, 0.0),
        }
        for what, (keywords, expected) in variants.items():
            self.close(what, contract.value(self.device, call | keywords, "float32"), expected)

    def tally(self) -> None:
        """Two uneven parts add up to the whole."""
        contract, definition = self.contract, self.contract.definition
        if isinstance(definition, Score):
            streams = definition.streams
        else:
            sums = "reduction" in contract.takes or getattr(definition, "reduction", "") == "sum"
            streams = sums and not isinstance(definition, Pairs)
        if not streams:
            return
        call, tallies = contract.plain | contract.selection, []
        split = [
            name
            for name, x in call.items()
            if name in contract.per_entry or np.shape(x) == contract.mask.shape
        ]
        with self.device.active("float32"):
            for part in (slice(2), slice(2, None)):
                arguments = call | {name: call[name][part] for name in split}
                first, others = contract.placed(self.device, arguments, "float32")
                tallies.append(tally(contract.loss, first, **others))
            total = self.device.framework.read(reduce(add, tallies).value())
        self.close("the parts' total", total, contract.value(REFERENCE, call))

    def gradients(self, probes: bool) -> None:
        contract = self.contract
        call = contract.plain | (contract.selection if not probes else {})
        with self.device.active("float32"):
            first, others = contract.placed(self.device, call, "float32")
            report = check_gradients(
                contract.loss,
                first,
                check_only=None if probes else 0,
                check_probes=probes,
                **others,
            )
        _require(report.passed, str(report))


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)

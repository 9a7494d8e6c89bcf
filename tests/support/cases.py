"""Valid calls of every registered function, made from its definition alone.

Predictions are odd multiples of 1/64 and targets are multiples of 1/16. So every float dtype
holds them exactly, and finite differences stay clear of kinks at round numbers.
"""

import inspect
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest

from xploss._core.registry import REGISTRY
from xploss._patterns import Classes, Loss, Rows

SHAPE = (5, 2, 3)


def frozen(values, dtype=None):
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biu"


@dataclass(frozen=True)
class Case:
    """``function(x, **keywords)``, on read-only NumPy arrays."""

    name: str
    x: np.ndarray
    keywords: dict
    label: str = ""

    def __str__(self):
        return self.name + self.label

    @property
    def function(self):
        return REGISTRY[self.name].function

    @property
    def definition(self):
        return REGISTRY[self.name].definition

    @property
    def first(self):
        """The name of `x`."""
        return next(iter(inspect.signature(self.function).parameters))

    @property
    def row_keyword(self):
        """The keyword that names the axis which the formula consumes, if there is one."""
        patterns = {Classes: "class_axis", Rows: "feature_axis"}
        return next((k for p, k in patterns.items() if isinstance(self.definition, p)), None)

    @property
    def entries(self):
        """The shape of the unreduced loss."""
        return self.x.shape[:-1] if self.row_keyword else self.x.shape

    @property
    def has_labels(self):
        return isinstance(self.definition, Classes) and not is_float(self.keywords["target"])

    def takes(self, keyword):
        return keyword in self.definition.keywords

    def rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def given(self, **arguments):
        """The same call with `arguments` added or replaced. `x` goes by its own name."""
        x = arguments.pop(self.first, self.x)
        return replace(self, x=x, keywords=self.keywords | arguments)

    def changed(self, change, names=("prediction", "target", "weight", "mask")):
        """The same call with `change` applied to each of the arguments in `names` it has."""
        arguments = {self.first: self.x, **self.keywords}
        return self.given(**{k: change(v) for k, v in arguments.items() if k in names})

    def astype(self, dtype):
        """The same call with every float array in `dtype`."""
        floats = [self.first, *(k for k, v in self.keywords.items() if is_float(v))]
        return self.changed(lambda a: frozen(a, dtype), floats)

    def selective(self):
        """The same call with a weight, a mask and, for classes, class weights."""
        rng = self.rng()
        weight = frozen(rng.integers(1, 9, self.entries) / 4)
        mask = frozen(np.indices(self.entries).sum(0) % 4 != 1)
        case = self.given(weight=weight, mask=mask)
        if self.takes("class_weight"):
            return case.given(class_weight=frozen(rng.integers(1, 9, self.x.shape[-1]) / 4))
        return case

    def on(self, method, *args):
        """``method(function, x, *args, **keywords)``, for a method of a backend."""
        return method(self.function, self.x, *args, **self.keywords)


def bounds(definition, name):
    """An interval of ordinary values that the argument `name` may take."""
    domain = definition.domains.get(name)
    low, high = (domain.low, domain.high) if domain else (-math.inf, math.inf)
    return max(low, -3.0), min(high, 3.0)


def make(name, options=None, shape=SHAPE, soft=False):
    """A valid call. `soft` gives a loss over classes a distribution in place of labels."""
    options = dict(options or {})
    label = "".join(f"-{k}={v}" for k, v in options.items()) + "-soft" * soft
    case = Case(name, None, options, label)
    rng = case.rng()

    def inside(argument):
        low, high = bounds(case.definition, argument)
        return rng.integers(math.floor(16 * low) + 1, math.ceil(16 * high), shape) / 16

    if not isinstance(case.definition, Classes):
        target = inside("target")
    elif soft:
        classes = shape[-1]
        target = (rng.multinomial(16 - classes, [1 / classes] * classes, shape[:-1]) + 1) / 16
    else:
        target = rng.integers(shape[-1], size=shape[:-1])
    case = case.given(target=frozen(target))
    if case.first == "target":
        return case
    return case.given(prediction=frozen(inside("prediction") + rng.choice([-1, 1], shape) / 64))


def _examples(name):
    entry = REGISTRY[name]
    yield from (make(name, options) for options in entry.examples)
    if isinstance(entry.definition, Classes):
        yield make(name, entry.examples[-1], soft=True)


PLAIN = [make(name) for name in REGISTRY]
"""Each function with its defaults."""
EXAMPLES = [case for name in REGISTRY for case in _examples(name)]
"""Each function with each of its examples, and with each kind of target."""
FULL = [[case for case in EXAMPLES if case.name == name][-1].selective() for name in REGISTRY]
"""Each function with its last example, a weight, a mask and class weights."""


def losses(cases):
    """Those of `cases` that take every shared keyword of a loss."""
    return [case for case in cases if case.takes("reduction")]


def reduces(case):
    return not isinstance(case.definition, Loss) or case.definition.reduction != "none"


def leaders(cases):
    """One of `cases` for each pattern, with a prediction if the pattern has such a function."""
    chosen = {}
    for case in sorted(cases, key=lambda case: case.first != "prediction"):
        chosen.setdefault(type(case.definition), case)
    return list(chosen.values())


def each(cases):
    """Runs a test with each of `cases` as its `case` argument."""
    return pytest.mark.parametrize("case", cases, ids=str)


def spread(cases, **variants):
    """Runs a test on a sample of cases times variants, which it takes as `case` and `variant`.

    Each pair can cost a kernel, so a pattern's leader gets every variant and the others get one.
    """
    names, leading = list(variants), {str(case) for case in leaders(cases)}
    pairs = [
        pytest.param(case, variants[name], id=f"{case}-{name}")
        for index, case in enumerate(cases)
        for name in (names if str(case) in leading else [names[index % len(names)]])
    ]
    return pytest.mark.parametrize(("case", "variant"), pairs)

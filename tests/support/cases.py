"""Valid calls of every registered function that is built on a pattern."""

import inspect
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest

import xploss
from xploss._core.registry import REGISTRY
from xploss._patterns import Loss
from xploss._patterns.examples import example
from xploss._patterns.pattern import Pattern

SHAPE = (5, 2, 3)
NAMES = [name for name, entry in REGISTRY.items() if isinstance(entry.definition, Pattern)]
HEADLINE = ("sigmoid_cross_entropy", "softmax_cross_entropy", "cosine_distance", "rmse", "r2")
"""These lead their patterns, and `tests/conftest.py` never samples them out."""
ARRAYS = ("prediction", "target", "negative", "weight", "mask")
"""The arguments whose first axis runs over the samples."""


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
        return self.definition.row_keyword

    @property
    def entries(self):
        """The shape of the unreduced loss."""
        return self.x.shape[:-1] if self.row_keyword else self.x.shape

    @property
    def has_labels(self):
        return self.definition.takes_labels and not is_float(self.keywords["target"])

    def varies(self, name):
        """Whether the argument `name` takes a whole interval of values."""
        return not getattr(self.definition.domains.get(name), "values", ())

    def takes(self, keyword):
        return keyword in self.definition.keywords

    def rng(self):
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def given(self, **arguments):
        """The same call with `arguments` added or replaced. `x` goes by its own name."""
        x = arguments.pop(self.first, self.x)
        return replace(self, x=x, keywords=self.keywords | arguments)

    def changed(self, change, names=ARRAYS):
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


def _is_smooth(case):
    """Whether finite differences would stay clear of every kink."""
    step = case.rng().uniform(-1, 1, case.x.shape) / 1024
    with xploss.engine("portable"), np.errstate(all="ignore"):
        samples = [case.function(case.x + k * step, **case.keywords) for k in range(-2, 3)]
        return np.all(np.abs(np.diff(samples, 4, axis=0)) < 1e-7 * (1 + np.abs(samples[2])))


def make(name, options=None, shape=SHAPE, soft=False):
    """A valid call. `soft` gives a loss over classes a distribution in place of labels."""
    options = dict(options or {})
    label = "".join(f"-{k}={v}" for k, v in options.items()) + "-soft" * soft
    blank = Case(name, None, options, label)
    for seed in range(100):
        arrays = example(blank.function, shape=shape, seed=seed, soft=soft)
        case = blank.given(**{key: frozen(array) for key, array in arrays.items()})
        if shape != SHAPE or _is_smooth(case):
            return case
    raise AssertionError(f"{name} has a kink in every draw")


def _examples(name):
    entry = REGISTRY[name]
    yield from (make(name, options) for options in entry.examples)
    if "label_smoothing" in entry.definition.keywords:
        yield make(name, entry.examples[-1], soft=True)


PLAIN = [make(name) for name in NAMES]
"""Each function with its defaults."""
EXAMPLES = [case for name in NAMES for case in _examples(name)]
"""Each function with each of its examples, and with each kind of target."""
FULL = [[case for case in EXAMPLES if case.name == name][-1].selective() for name in NAMES]
"""Each function with its last example, a weight, a mask and class weights."""


def losses(cases):
    """Those of `cases` that take every shared keyword of a loss."""
    return [case for case in cases if case.takes("reduction")]


def reduces(case):
    return not isinstance(case.definition, Loss) or case.definition.reduction != "none"


def leaders(cases):
    """One of `cases` for each pattern, with a prediction if the pattern has such a function."""
    chosen = {}
    for case in sorted(cases, key=lambda c: (c.name not in HEADLINE, c.first != "prediction")):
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

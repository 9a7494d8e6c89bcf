"""Runs every check on one problem, point by point."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xploss._core.types import Array
from xploss.checking import _conduct, _precision
from xploss.checking._causes import diagnose
from xploss.checking._formats import FORMATS, peak
from xploss.checking._frameworks import Flat
from xploss.checking._kinks import extent
from xploss.checking._probes import nearby, probes
from xploss.checking._report import Failure
from xploss.checking._search import Suspect, lines, narrow
from xploss.checking._site import Site
from xploss.checking._subject import Leaf, Point, Problem, Subject

_LARGE = 100_000
"""Calls with more elements than this get fewer probes."""


class Survey:
    """The first fault in each leaf. The work depends on the sizes alone, never on a clock."""

    def __init__(self, problem: Problem, rng: np.random.Generator, probing: bool) -> None:
        self.rng, self.probing = rng, probing
        self.native = self.wide = Subject(problem)
        self.size = sum(x.size for x in self.native.given) + self.native.value.size
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self.visited: list[str] = []
        self.verified: set[int] = set()
        self.ordinary: list[Site] = []

        value = self.native.value
        # Sixteenths are exact in every format, and positive weights keep a convex kink convex.
        weights = rng.integers(8, 32, value.size) / 16
        plain = value.size == 1 or problem.gradient is not None
        self.upstream = np.isfinite(value) * (1.0 if plain else weights)

    def run(self) -> None:
        native, failures = self.native, self.failures
        failures += _conduct.forward_faults(native)
        if not failures:
            failures += self._backward()
        if failures:
            return
        given = Site(native, Failure.probe, native.given, native.value, self.upstream)
        points = nearby(native, self.rng) if self.probing else ()
        near = next(
            (s for p in points if (s := self._site(given, p, "inputs near the given"))), None
        )
        self.ordinary = [given, near] if near else [given]
        failures += _conduct.upstream_faults(self.ordinary[-1], native.chosen)
        if failures:
            return
        native.precision = _precision.measure(self.ordinary[-1])
        self.wide = _precision.widest(self.ordinary[-1])
        usual = {at: max(peak(s.slopes[at]) for s in self.ordinary) for at in native.chosen}
        for site in self.ordinary:
            site.usual = usual
        for site in self.ordinary:
            self._examine(site, thorough=site is given)
        for label, point in (
            probes(native, self.size > _LARGE, self.wide.precision) if self.probing else ()
        ):
            if self._open() and (probe := self._site(given, point, label)):
                self._examine(probe, thorough=False)
        self._account()

    def _backward(self) -> list[Failure]:
        if not self.upstream.all():
            self.notes.append("Outputs that are NaN or infinite were left out.")
        return _conduct.backward_faults(self.native, self.upstream, self.notes)

    def _open(self) -> list[int]:
        """The leaves with no fault so far."""
        failed = {failure.argument for failure in self.failures}
        return [at for at in self.native.chosen if self.native.leaves[at].name not in failed]

    def _site(self, like: Site, point: Point, label: str, wide: bool = False) -> Site | None:
        try:
            return like.at(point, label, self.wide if wide else None)
        except Exception as error:
            self.notes.append(f"The backward refused {label}: {type(error).__name__}.")
            return None

    def _examine(self, site: Site, thorough: bool) -> None:
        same = self.wide is self.native
        wide = site if same else self._site(site, site.point, site.label, wide=True)
        if wide is None:
            return
        self.visited.append(site.label)
        if site.value.size == 1 and self.size <= _LARGE:  # its upstream is 1 in every other check
            self.failures += _conduct.upstream_faults(site, self._open())
        for at in self._open():
            failure = _conduct.not_finite(site, wide, at) or self._search(wide, at, thorough)
            if not failure and not same:
                failure = _precision.compare(site, wide, at, self.rng)
            if failure:
                self.failures.append(failure)

    def _search(self, site: Site, at: int, thorough: bool) -> Failure | None:
        budget = (256 if thorough else 12) // len(self.native.chosen)
        elements = max(min(budget, 3 * _LARGE * budget // (16 * self.size)), 3 if thorough else 1)
        for line in lines(site, at, elements, thorough, self.rng):
            suspect = Suspect(line, line.judge(thorough))
            if suspect.verdict.outcome == "right":
                self.verified.add(at)
            if suspect.verdict.outcome != "wrong":
                continue
            for candidate in (None if line.single else narrow(suspect), suspect):
                if candidate and (found := extent(candidate, self.rng)):
                    return diagnose(candidate, found, self.rng)
        return None

    def _account(self) -> None:
        why = "the value jumps there, or its precision is too coarse to show a slope"
        unknown = [self.native.leaves[at].name for at in self._open() if at not in self.verified]
        if self.verified or self.failures:
            self.notes += [f"{name} was not checked: {why}." for name in unknown]
        else:
            cause = f"Finite differences settle nothing: {why}. Try other or fewer inputs."
            self.failures.append(Failure("unverifiable", ", ".join(unknown), cause))

    def forward_mode(self) -> None:
        """At an ordinary point, because the two modes may pick different subgradients."""
        site = self.ordinary[-1]
        wide = site.at(site.point, subject=self.wide) or site
        for at in self._open():
            if failure := _conduct.forward_mode(wide, at, self.rng):
                self.failures.append(replace(failure, mode="forward mode"))

    def second_order(self) -> None:
        """Checks the gradient as a function of the arguments and of the upstream gradient."""
        native, framework = self.native, self.native.framework
        count, chosen = len(native.leaves), native.chosen
        with framework.active(None):
            vectors = native.split(self.upstream)
        extra = [
            Leaf(f"upstream[{i}]", "", u, framework.read(u).flatten(), FORMATS[framework.dtype(u)])
            for i, u in enumerate(vectors)
        ]

        def gradient(dtype: str | None) -> Flat:
            pull = framework.pull(native.problem.function(dtype), chosen, again=True)

            def flat(arrays: Sequence[Array]) -> list[Array]:
                return [g for g in pull(arrays[:count], arrays[count:]) if g is not None]

            return flat

        problem = native.problem._replace(
            leaves=[*native.leaves, *extra],
            chosen=[*chosen, *(count + i for i, leaf in enumerate(extra) if leaf.values.size)],
            function=gradient,
        )
        try:
            second = Survey(problem, self.rng, self.probing)
        except Exception as error:
            failures = [_conduct.raised("the gradient", error)]
        else:
            second.run()
            failures = second.failures
        self.failures += [replace(failure, mode="second order") for failure in failures]

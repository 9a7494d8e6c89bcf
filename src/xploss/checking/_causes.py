"""Names the likeliest cause of a wrong gradient."""

import math

import numpy as np

from xploss.checking._report import Failure
from xploss.checking._search import Suspect, element_line
from xploss.checking._site import Site

MISSING = (
    "No gradient reaches this argument: look for a detach, a stop_gradient or a backward that "
    "returns None. If it is a constant, name the other arguments in check_only."
)


def diagnose(suspect: Suspect, extent: str, rng: np.random.Generator) -> Failure:
    site, at, element = suspect.line.site, suspect.line.at, suspect.element
    weighted = not (site.upstream[site.upstream != 0] == 1).all()
    if weighted and element is not None:
        # The gradient of the plain sum is the one that a reader can reproduce.
        ones = (site.upstream != 0).astype(float)
        plain = Site(site.subject, site.label, site.point, site.value, ones, site.usual)
        line = element_line(plain, at, element)
        verdict = line.judge()
        if verdict.outcome != "wrong":
            cause = (
                "The gradient of the outputs' sum is right here, but not that of a weighted sum. "
                "The backward mixes up, averages or drops parts of the upstream gradient."
            )
            return site.failure("upstream", at, element, cause, *suspect.slopes())
        weighted = Suspect(line, verdict).slopes()[1] == 0 != suspect.slopes()[1]  # as a softmax
        if not weighted:
            suspect, site = Suspect(line, verdict), plain
    cause = _at_point(suspect) if extent == "point" else _in_region(suspect, rng)
    if element is None:
        cause += " No single element shows it, so these are slopes along a direction."
    elif weighted:
        cause += " These are slopes of a weighted sum of the outputs."
    return site.failure("wrong", at, element, cause, *suspect.slopes())


def _at_point(suspect: Suspect) -> str:
    if suspect.element is None:
        return "Tied elements do not add up to one gradient. Split it among them, or pick one."
    if suspect.verdict.kinked:
        return "This is a kink, but the gradient is not between the slopes on its two sides."
    return (
        "The function is smooth here, and the gradient is right close by. Pieces such as abs, "
        "max, sign or where meet at this point, and their slopes do not add up."
    )


def _in_region(suspect: Suspect, rng: np.random.Generator) -> str:
    site, at = suspect.line.site, suspect.line.at
    got, expected, error = suspect.slopes()
    if not site.slopes[at].any() and not site.usual.get(at):
        return MISSING
    if got == 0:
        return "The gradient is 0 where the value still moves: a mask, clamp or loop bound is off."
    if abs(expected) <= error:
        return "The value is flat here but the gradient is not: it misses a mask, clamp or branch."

    movable = np.flatnonzero(np.isfinite(site.point[at]) & (site.slopes[at] != 0))
    others = [element_line(site, at, int(i)) for i in rng.permutation(movable)[:4]]
    step = min(suspect.verdict.step, suspect.line.precision.eps**0.25)
    # The share by which each is off. One plain difference is enough for a guess.
    shares = [line.central(step) / line.claim for line in others if line.claim]
    share = expected / got - 1
    if any(abs(other) < abs(share) / 1000 for other in shares):
        return "Other elements are right: look for a branch, threshold or index that differs."
    slack = 0.02 * min(abs(share), abs(1 + share)) + 4 * error / abs(got)
    if all(abs(other - share) <= slack for other in shares):
        return _factor(got / expected, (site.point[at].size, *site.subject.leaves[at].array.shape))
    return "The backward is not this function's derivative: a term is missing or wrong."


def _factor(ratio: float, counts: tuple[int, ...]) -> str:
    if math.isclose(ratio, -1, rel_tol=0.01):
        return "The sign is flipped."
    text = f"The gradient is {ratio:.4g} times the true one"
    for n in (n for n in counts if n > 2):
        if math.isclose(abs(math.log(abs(ratio))), math.log(n), abs_tol=0.01):
            return f"{text}: a mean over {n} elements is taken for a sum, or the reverse."
        if math.isclose(abs(math.log(abs(ratio))), math.log(n / (n - 1)), rel_tol=0.01):
            return f"{text}: one side divides by {n} and the other by {n - 1}."
    return f"{text}: a constant factor is missing or extra."

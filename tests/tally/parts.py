"""Data to divide among tallies, and float64 answers that share nothing with xploss."""

from itertools import pairwise

import numpy as np

import xploss
from tests.support.cases import FULL, reduces

STREAMING = [case for case in FULL if reduces(case) and case.definition.streams]
SCORES = [case for case in STREAMING if not case.takes("reduction")]


def named(*names):
    return [case for case in STREAMING if case.name in names]


def parts(case, edges=(0, 1, 1, 3, 5)):
    """The case's samples in pieces, one of which is empty."""
    return [case.changed(lambda x, at=slice(*ends): x[at]) for ends in pairwise(edges)]


def tally_of(backend, case):
    return xploss.tally(case.function, backend.array(case.x), **backend.arrays(case.keywords))


def offset(count, seed=0):
    """float32 predictions and targets of 1e4 ± 1."""
    rng = np.random.default_rng(seed)
    target = 1e4 + rng.uniform(-1, 1, count)
    return (target + rng.normal(0, 0.3, count)).astype(np.float32), target.astype(np.float32)


def r2(prediction, target):
    prediction, target = prediction.astype(np.float64), target.astype(np.float64)
    return 1 - ((prediction - target) ** 2).sum(0) / ((target - target.mean(0)) ** 2).sum(0)

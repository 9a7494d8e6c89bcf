"""Checks the gradient of any torch, JAX or NumPy function."""

from xploss.checking._check import check_gradients
from xploss.checking._report import Failure, GradientReport

__all__ = ["Failure", "GradientReport", "check_gradients"]

"""Linear losses under torch's autograd: a `function` when eager, and `operators` when compiled."""

from xploss._backends.torch.linear.function import Products, eager
from xploss._backends.torch.linear.operators import compiled

__all__ = ["Products", "compiled", "eager"]

"""Quotients that JAX can differentiate over the whole range of a float.

Its own rule squares the divisor, which overflows or vanishes long before the derivative does.
Dividing both parts by a constant copy of the divisor first leaves it a 1 to square.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xploss._compiler.graph import Node, apply, rewrite, where
from xploss._core.types import Array, Value


def _quotient(a: Value, b: Value, fixed: Value, where: Callable[..., Value]) -> Value:
    fixed = where((abs(fixed) > 0) & (abs(fixed) < math.inf), fixed, 1.0)
    return (a / fixed) / where(fixed == b, 1.0 + (b - fixed) / fixed, b)


def steadied(roots: list[Node]) -> list[Node]:
    def rule(node: Node, args: list[Node]) -> Node | None:
        if node.op != "div" or args[1].op == "constant":
            return None
        return _quotient(args[0], args[1], apply("detach", args[1]), where)  # type: ignore[no-any-return]

    return rewrite(roots, rule)


def _logarithm(function: Callable[[Array], Array], offset: float) -> Any:
    def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        x = primals[0] + offset
        return wrapped(*primals), _quotient(tangents[0], x, jax.lax.stop_gradient(x), jnp.where)

    wrapped = jax.custom_jvp(lambda x: function(x))
    wrapped.defjvp(rule)
    return wrapped


log, log1p = _logarithm(jnp.log, 0.0), _logarithm(jnp.log1p, 1.0)

"""XLA's compile time is most of these tests, so JAX takes some of them only on request."""

import pytest


def sparing(*backends):
    """As `tests.support.backends.on`, with the JAX backends marked exhaustive."""

    def marks(backend):
        return [getattr(pytest.mark, backend.suite)] + [pytest.mark.exhaustive] * (
            backend.suite == "jax"
        )

    return pytest.mark.parametrize(
        "backend", [pytest.param(b, id=b.name, marks=marks(b)) for b in backends]
    )

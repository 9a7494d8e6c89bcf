"""Runs each checker on each case."""

import warnings

import xploss
from benchmarks.gradients.cases import kit

LOOSE = {"float32": (1e-3, 1e-2), "float16": (0.05, 0.05), "bfloat16": (0.1, 0.1)}
"""A step and a tolerance for the peers, where a function refuses float64."""


def ours(case, framework, seed):
    """Whether `check_gradients` passes the case, with no options but the seed."""
    k = kit(framework)
    function, arguments = case.function(k), case.arguments(k, seed)
    return xploss.check_gradients(function, *arguments, check_seed=seed).passed


def gradcheck(case, framework, seed):
    """In float64, as its docs advise. Where that is refused, with tolerances for the dtype."""
    k = kit(framework)
    arguments = case.arguments(k, seed, None if case.fixed_dtype else "float64")
    inputs = [x.requires_grad_() if x.is_floating_point() else x for x in arguments]
    options = {}
    if case.fixed_dtype:
        step, tolerance = LOOSE[case.dtype]
        options = {"eps": step, "atol": tolerance, "rtol": tolerance}
    with warnings.catch_warnings(action="ignore"):
        return k.torch.autograd.gradcheck(
            case.function(k), inputs, raise_exception=False, **options
        )


def check_grads(case, framework, seed):
    """In float64 where the function allows it. It chooses its tolerances by the dtype."""
    from jax.test_util import check_grads

    k = kit(framework)
    with k.jax.enable_x64(not case.fixed_dtype):
        arguments = case.arguments(k, seed, None if case.fixed_dtype else "float64")
        floats = [x for x in arguments if "float" in str(x.dtype)]
        function, rest = case.function(k), arguments[len(floats) :]

        def of_floats(*args):
            outputs = k.jax.tree.leaves(function(*map(k.xp.asarray, args), *rest))
            return [y for y in outputs if "float" in str(y.dtype)]

        step = LOOSE[case.dtype][0] if case.fixed_dtype else None
        try:
            check_grads(of_floats, floats, order=1, modes=["rev"], eps=step)
        except AssertionError:
            return False
    return True


CHECKERS = {
    "torch": {"xploss.check_gradients": ours, "torch.autograd.gradcheck": gradcheck},
    "jax": {"xploss.check_gradients": ours, "jax.test_util.check_grads": check_grads},
}


def score(checker, framework, bugs, correct, seeds):
    """The cases that `checker` gets wrong, each with the number of seeds on which it does."""

    def mistakes(cases, expected):
        counts = {
            case.name: sum(checker(case, framework, seed) != expected for seed in seeds)
            for case in cases
            if framework in case.frameworks
        }
        return len(counts), {name: count for name, count in counts.items() if count}

    (planted, missed), (right, alarms) = mistakes(bugs, False), mistakes(correct, True)
    return {"bugs": planted, "missed": missed, "correct": right, "false alarms": alarms}

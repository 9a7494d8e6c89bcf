"""Every planted bug is caught, and no correct function is blamed."""

import json

import pytest

import xploss
from benchmarks.gradients import __main__ as benchmark
from benchmarks.gradients import bugs, correct, later
from benchmarks.gradients.cases import kit

BUGS, CORRECT = bugs.BUGS + later.BUGS, correct.CORRECT + later.CORRECT


def each(cases):
    """Most JAX cases are opt-in, because each compiles several programs."""
    params = []
    for number, case in enumerate(cases):
        for framework in case.frameworks:
            for seed in range(3):
                marks = [getattr(pytest.mark, framework)]
                if seed or (framework == "jax" and number % 8):
                    marks.append(pytest.mark.exhaustive)
                name = f"{framework}-{case.name}-{seed}"
                params.append(pytest.param(case, framework, seed, id=name, marks=marks))
    return pytest.mark.parametrize(("case", "framework", "seed"), params)


def check(case, framework, seed):
    k = kit(framework)
    return xploss.check_gradients(case.function(k), *case.arguments(k, seed), check_seed=seed)


@each(BUGS)
def test_a_planted_bug_is_caught(case, framework, seed):
    report = check(case, framework, seed)
    # A case that crashed or could not be checked would fail too, and must not count.
    kinds = {failure.kind for failure in report.failures}
    assert kinds, report
    assert kinds <= {"wrong", "not finite", "upstream", "in place"}, report


@each(CORRECT)
def test_a_correct_function_passes(case, framework, seed):
    report = check(case, framework, seed)
    assert report.passed, report
    assert len(report.probes) > 3


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("cases", [BUGS, CORRECT], ids=["bugs", "correct"])
def test_each_framework_has_at_least_25(cases, framework):
    assert len({case.name for case in cases if framework in case.frameworks}) >= 25


@pytest.mark.parity
def test_the_benchmark_scores_and_times(tmp_path, monkeypatch):
    names = ("mse without the 2", "rmse is nan at zero error")
    monkeypatch.setattr(bugs, "BUGS", [case for case in BUGS if case.name in names])
    monkeypatch.setattr(correct, "CORRECT", CORRECT[:1])
    monkeypatch.setattr(later, "BUGS", [])
    monkeypatch.setattr(later, "CORRECT", [])
    benchmark.main(["--seeds=1", "--only=score", f"--out={tmp_path}"])
    benchmark.main(["--size=300", "--only=time", "--framework=torch", f"--out={tmp_path}"])

    scores = json.loads((tmp_path / "gradients-score.json").read_text())["scores"]
    assert [list(score["missed"]) for score in scores] == [[], [names[1]]] * 2
    assert not any(score["false alarms"] for score in scores)
    assert len(json.loads((tmp_path / "gradients-time.json").read_text())["timings"]) == 2

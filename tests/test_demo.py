"""The demo, against least squares."""

import numpy as np
import pytest

from xploss import demo

pytestmark = pytest.mark.parity
datasets = pytest.importorskip("sklearn.datasets")


def rows(text):
    lines = (line.split() for line in text.splitlines())
    return {words[0]: words[1:] for words in lines if words and words[0] in demo.TRAINERS}


def test_every_backend_reaches_least_squares_on_its_fast_path(capsys):
    x, y = datasets.load_diabetes(return_X_y=True)
    (sse,) = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[1]

    assert demo.main() == 0
    table = rows(capsys.readouterr().out)
    assert {name: row[-1] for name, row in table.items()} == {
        "numpy": "numba",
        "torch": "numba",
        "jax": "numba",
    }
    for rmse, r2, accuracy, *_ in table.values():
        assert float(rmse) == pytest.approx(np.sqrt(sse / len(y)), abs=1e-3)
        assert float(r2) == pytest.approx(1 - sse / (len(y) * y.var()), abs=1e-4)
        assert float(accuracy.removesuffix("%")) > 95


def test_the_line_has_the_coefficients_of_least_squares():
    line, _, _ = demo.load()
    exact = np.linalg.lstsq(line.features.astype(float), line.target)[0]

    np.testing.assert_allclose(demo.fit(demo.TRAINERS["numpy"](), line), exact, atol=0.01)


def test_a_slightly_wrong_gradient_fails_the_run(monkeypatch, capsys):
    right = demo.TRAINERS["numpy"]()
    wrong = right._replace(gradient=lambda *arguments: 1.001 * right.gradient(*arguments))
    monkeypatch.setattr(demo, "TRAINERS", {"numpy": lambda: right, "torch": lambda: wrong})

    assert demo.main() == 1
    assert "disagree: see torch" in capsys.readouterr().err


def test_a_missing_backend_comes_with_its_install_command(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: name not in ("torch", "jax"))

    assert demo.main() == 0
    table = rows(capsys.readouterr().out)
    assert table["numpy"][-1] == "numba"
    assert table["jax"][-3:] == ["pip", "install", "jax"]


def test_without_its_data_the_demo_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)

    assert demo.main() == 2
    assert "pip install scikit-learn" in capsys.readouterr().err

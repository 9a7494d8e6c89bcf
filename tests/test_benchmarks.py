"""The benchmark runner, on tiny inputs. Nothing here depends on how long anything takes."""

import json
import math
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tests.support.cases import NAMES

pytestmark = pytest.mark.parity


@pytest.fixture
def load(monkeypatch):
    """Imports a module of the runner, which lives in the checkout and is not installed."""
    for name in ("matplotlib", "optax", "sklearn", "tqdm"):
        pytest.importorskip(name)
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return lambda name: import_module(f"benchmarks.{name}")


@pytest.fixture
def run(load, tmp_path):
    def run(arguments):
        common = ["--quick", "--seed", "7", "--out", str(tmp_path)]
        status = load("__main__").main([*common, *arguments.split()])
        (file,) = tmp_path.glob("*.json")
        return status, json.loads(file.read_text())

    return run


def finishes(race):
    return {finish["label"]: finish for finish in race["finishes"]}


def test_a_run_prints_targets_and_writes_json_and_a_chart(run, tmp_path, capsys):
    status, record = run(
        "--loss mse --size large --interface numpy torch jax-jit --peer torch jax-jit sklearn"
    )

    assert status == 0
    assert record["seed"] == 7
    assert record["versions"]["numpy"] == np.__version__
    assert record["hardware"]["cores"] >= 1
    training, scoring = map(finishes, record["races"])
    assert list(scoring) == ["xploss, numpy", "sklearn"]
    assert all(finish["right"] and len(finish["errors"]) == 2 for finish in training.values())
    ours, best = (
        training["xploss, torch"],
        min(training[k]["seconds"] for k in ("torch", "optax, jit")),
    )
    assert ours["speedup"] == best / ours["seconds"]
    assert ours["met"] == (ours["seconds"] <= best / 3)
    assert training["xploss, jax-jit"]["best_peer"] == "optax, jit"
    assert training["xploss, jax-jit"]["path"] == "xla"
    assert "3x ahead" in capsys.readouterr().out
    (chart,) = tmp_path.glob("*.png")
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_start_up_is_measured_in_a_new_process(run):
    _, record = run("--loss r2 --size small")

    (startup,) = record["startup"]
    assert (startup["limit"], startup["path"]) == (0.5, "portable")


def test_the_registry_suite_covers_every_pattern_and_each_has_a_peer(load):
    races = [race for race in load("suites").registry("cpu") if race.work.gradient]

    assert [race.work.loss for race in races] == NAMES
    assert set(NAMES) <= load("peers").PEERS.keys()


def test_the_sweep_covers_every_function_interface_and_variation(load):
    races = list(load("sweep").races(seed=3))
    works, plan = [race.work for race in races], load("plan")
    sizes = [math.prod(work.shape) for work in works]

    assert races == list(load("sweep").races(seed=3)) != list(load("sweep").races(seed=4))
    assert {(race.work.loss, race.size) for race in races} == {*product(NAMES, ("small", "large"))}
    assert {lane.interface for race in races for lane in race.lanes} == set(plan.INTERFACES)
    for field in set(plan.Work._field_defaults) - {"class_axis", "ignored"}:
        assert len({getattr(work, field) for work in works}) > 1
    assert min(sizes) < 200 < 5e7 < max(sizes) <= 1.01e8
    assert all(n & (n - 1) for n in sizes)


@pytest.mark.parametrize("loss", NAMES)
def test_the_peers_compute_what_xploss_does(load, loss):
    import xploss

    contestants = load("contestants")
    small = next(r for r in load("sweep").races(seed=0) if (r.work.loss, r.size) == (loss, "small"))
    work = load("suites").shrunk(small).work._replace(dtype="float32")
    data = load("inputs").draw(work, "cpu", seed=0)
    exact = contestants.reference(work, data)
    with xploss.engine("portable"):
        results = [contestants.ours("numpy", work, data).run()]
    rivals = [contestants.peer(rival, work, data) for rival in ("torch", "jax-jit", "sklearn")]
    results += [contestant.run() for _, contestant in filter(None, rivals)]

    assert len(results) > 1
    for result in results:
        for found, expected in zip(result, exact, strict=True):
            found = found if isinstance(found, float) else found.tolist()
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_a_loss_without_peers_races_its_own_formula(load, run, monkeypatch):
    monkeypatch.delitem(load("peers").PEERS, "mse")
    status, record = run("--suite registry --loss mse --interface torch --peer torch")

    assert status == 0
    assert list(finishes(record["races"][0])) == ["xploss, torch", "own formula, torch"]


def test_a_result_that_differs_from_the_reference_fails_the_run(load, run, monkeypatch, capsys):
    peers = load("peers")
    shifted = peers.Peers(lambda xp, p, t: (p - t) ** 2 + (p - p.detach()))
    monkeypatch.setitem(peers.PEERS, "mse", shifted)
    status, record = run("--suite registry --loss mse --interface torch --peer torch")

    value_error, gradient_error = finishes(record["races"][0])["xploss, torch"]["errors"]
    assert status == 1
    assert value_error < 1e-6 < 0.1 < gradient_error
    assert "WRONG RESULT" in capsys.readouterr().out


def test_peak_memory_sees_a_temporary(load):
    if not Path("/proc/self/clear_refs").exists():
        pytest.skip("the resident high-water mark can be reset on Linux only")
    contestant = load("contestants").Contestant(lambda: (np.ones(2**23).sum(),))

    assert load("measure").peak_bytes(contestant, "cpu") == pytest.approx(2**26, rel=0.1)


def test_filters_that_leave_nothing_are_refused(run, capsys):
    with pytest.raises(SystemExit):
        run("--loss sst")
    assert "pass --suite registry" in capsys.readouterr().err


def test_the_language_suite_checks_both_gradients_and_judges_memory(run, capsys):
    status, record = run("--suite language --loss linear_cross_entropy")

    assert status == 0
    whole, half = map(finishes, record["races"])
    for finish in (*whole.values(), *half.values()):
        assert finish["right"]
        assert len(finish["errors"]) == 3
    assert sum(label.startswith("torch-chunked") for label in half) == 2  # default, and tuned
    assert half["xploss, numpy"]["target"] == "2x ahead"
    ours, peer = whole["xploss, jax-jit"], whole["optax, jit"]
    met = ours["scratch_bytes"] <= 0.2 * peer["scratch_bytes"]
    assert ours["also"] == {"scratch at most 0.2x peer": met}
    assert "50% ignored" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("loss", "shape", "options"),
    [
        ("linear_cross_entropy", (11, 3, 7), {"ignored": 0.5}),
        ("softmax_cross_entropy", (2, 7, 3, 4), {"class_axis": 1}),
    ],
)
def test_the_reference_in_blocks_agrees_with_torch(load, monkeypatch, loss, shape, options):
    contestants = load("contestants")
    monkeypatch.setattr(contestants, "_BLOCK", 2 * 7)
    work = load("plan").Work(loss, shape, "float64", **options)
    data = load("inputs").draw(work, "cpu", seed=0)
    expected = contestants.peer("torch", work, data)[1].run()

    for found, exact in zip(contestants.reference(work, data), expected, strict=True):
        np.testing.assert_allclose(found, exact.detach(), rtol=1e-12, atol=1e-15)


def test_a_segmentation_step_agrees_with_torchs(load, tmp_path):
    arguments = ["--batch=2", "--size=12", "--rounds=1", "--seed=0", f"--out={tmp_path}"]

    assert load("segmentation").main(arguments) == 0

    (file,) = tmp_path.glob("*.json")
    races = json.loads(file.read_text())["races"]
    assert [list(race) for race in races.values()] == [["torch", "xploss"]] * 2

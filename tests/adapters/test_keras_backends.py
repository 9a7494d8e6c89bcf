"""Runs the checks that need Keras on each of its backends. A process can hold only one."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.parity


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_agrees_trains_saves_and_loads(backend, tmp_path, request):
    if not find_spec("keras"):  # importing it here would ask for TensorFlow
        pytest.skip("needs keras")
    checks = [
        Path(__file__).with_name(f"keras_{x}.py") for x in ("checks", "values", "differences")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    command += ["--basetemp", tmp_path / "checks"]
    command += ["--exhaustive"] * request.config.getoption("exhaustive")
    environment = os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
    assert backend == "jax" or "skipped" not in done.stdout

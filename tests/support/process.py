"""Runs Python in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]


def run_python(source, **environment):
    """What `source` prints. A variable of `environment` that is None is removed."""
    variables = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
    done = subprocess.run(
        [sys.executable, "-c", dedent(source)],
        cwd=ROOT,
        env=variables,
        capture_output=True,
        text=True,
        timeout=600,  # only so that a deadlock ends
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()

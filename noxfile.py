"""The test matrix. ``nox`` runs the checks that need one Python and no GPU; ``nox -l`` lists all.

Arguments after ``--`` go to the command that a session runs.
"""

import re
import shutil
import subprocess
import tempfile
from itertools import chain
from pathlib import Path

import nox

nox.needs_version = ">=2026.12.24"
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"
nox.options.parallel = 2  # one session's installing overlaps another's tests
nox.options.error_on_missing_interpreters = True

PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = PROJECT["project"]["optional-dependencies"]
OLDEST, *_, NEWEST = nox.project.python_versions(PROJECT)

GROUPS = {
    "numpy": ("test", "strict"),
    "torch": ("test", "torch", "triton"),
    "jax": ("test", "jax"),
    "parity": ("test", "bench", "parity"),
}
"""The dependency groups that each suite needs."""


def requirements(*groups):
    return nox.project.dependency_groups(PROJECT, *groups)


def lower_bounds():
    """pip constraints that hold every dependency, and every extra, at its lowest version."""
    declared = chain(PROJECT["project"]["dependencies"], *EXTRAS.values())
    bounds = dict(re.sub(r"\[.*\]", "", requirement).split(">=") for requirement in declared)
    bounds["xgboost-cpu"] = bounds["xgboost"]
    return "".join(f"{name}=={version}\n" for name, version in bounds.items())


def install(session, *groups, project=".", options=()):
    # Most of the frameworks' modules are never imported, so compile each on first use, and keep it.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("--no-compile", *options, "--editable", project, *requirements(*groups))


def run_suite(session, suite):
    # The suites share kernels. Keeping them here leaves the user's own cache alone.
    kernels = session.cache_dir.resolve() / "kernels"
    options = [
        f"--suite={suite}",
        "--numprocesses=auto",
        "--maxprocesses=4",
        "--dist=worksteal",
        "-q",
    ]
    # The workers fill every core, so a thread that spins only takes time from another test.
    env = {
        "XPLOSS_CACHE_DIR": str(kernels),
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }
    session.run("pytest", *options, *session.posargs, env=env)


def require_gpu(session):
    """Stops before gigabytes of CUDA libraries are fetched for nothing."""
    smi = shutil.which("nvidia-smi")
    if not smi or b"GPU" not in subprocess.run([smi, "-L"], capture_output=True).stdout:
        session.error("this needs an NVIDIA GPU, and nvidia-smi lists none")


@nox.session(allow_parallel=True)
def lint(session):
    """Check style, formatting and the direction of imports."""
    session.install(*requirements("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "src"})


@nox.session(allow_parallel=True)
def types(session):
    """Check the package's types."""
    install(session, "types")
    session.run("mypy", "--strict", "src")


@nox.session(allow_parallel=True)
def docs(session):
    """Build the documentation site in build/docs. A warning fails it."""
    install(session, "docs")
    strictly = ["--fail-on-warning", "--fresh-env", "--quiet"]
    session.run("sphinx-build", *strictly, *session.posargs, "docs", "build/docs")


@nox.session(allow_parallel=True)
def package(session):
    """Build the sdist and the wheel, and use each from a fresh environment outside the checkout."""
    session.install(*requirements("package"))
    use = "import xploss; assert xploss.huber([0.5, 3.0], [0.0, 0.0]) == 1.3125"
    check = ["check", "mse", "--backend", "numpy"]
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        session.env.update(PYTHONPATH=None, XPLOSS_CACHE_DIR=str(Path(folder, "kernels")))
        for suffix in ("tar.gz", "whl"):
            (built,) = Path(folder).glob(f"*.{suffix}")
            home = Path(folder, suffix)
            scripts = home / Path(session.bin).name
            session.run("python", "-m", "venv", "--without-pip", home)
            session.run("pip", "--python", home, "install", "--no-compile", built, silent=True)
            with session.chdir(folder):
                session.run(scripts / "python", "-c", use, external=True)
                session.run(scripts / "xploss", *check, external=True)


@nox.session(allow_parallel=True)
def numpy(session):
    """Test on NumPy and array-api-strict, with neither torch nor JAX installed."""
    install(session, *GROUPS["numpy"])
    run_suite(session, "numpy")


@nox.session(allow_parallel=True)
def torch(session):
    """Test on torch, without JAX installed."""
    install(session, *GROUPS["torch"])
    run_suite(session, "torch")


@nox.session(allow_parallel=True)
def jax(session):
    """Test on JAX, without torch installed."""
    install(session, *GROUPS["jax"])
    run_suite(session, "jax")


@nox.session(allow_parallel=True)
def parity(session):
    """Test against the peers, with every framework installed."""
    install(session, *GROUPS["parity"])
    run_suite(session, "parity")


@nox.session(python=[OLDEST, NEWEST], default=False, allow_parallel=True)
@nox.parametrize("suite", ["numpy", "jax"], ids=["numpy", "jax"])
def pythons(session, suite):
    """Test on the oldest and the newest Python, with the newest releases that each can install."""
    install(session, *GROUPS[suite])
    run_suite(session, suite)


@nox.session(python=OLDEST, default=False, allow_parallel=True)
@nox.parametrize("suite", list(GROUPS), ids=list(GROUPS))
def lowest(session, suite):
    """Test with the lowest versions that pyproject.toml allows."""
    constraints = Path(session.create_tmp(), "lowest.txt")
    constraints.write_text(lower_bounds())
    install(session, *GROUPS[suite], options=["--constraint", str(constraints)])
    run_suite(session, suite)


@nox.session(default=False)
def gpu(session):
    """Test on a CUDA device, with torch and JAX."""
    require_gpu(session)
    install(session, "test", "torch", "triton", "jax-cuda")
    run_suite(session, "cuda")


@nox.session(default=False)
def demo(session):
    """Train a line and a classifier on each backend."""
    install(session, "torch", "jax", project=".[demo]")
    session.run("python", "-m", "xploss.demo", *session.posargs)


@nox.session(default=False)
def images(session):
    """Redraw the tutorial's pictures from its own code."""
    install(session, project=".[plot]")
    session.chdir("docs/images")
    session.run("python", "../examples.py", "../tutorial.md", env={"MPLBACKEND": "agg"})


@nox.session(default=False)
def bench(session):
    """Race xploss against its peers. With `cuda` among the arguments, install for a GPU."""
    on_gpu = any(argument.rpartition("=")[2] == "cuda" for argument in session.posargs)
    if on_gpu:
        require_gpu(session)
    install(session, "bench-cuda" if on_gpu else "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)

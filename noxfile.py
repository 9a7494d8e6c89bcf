"""The test matrix. ``nox`` runs the checks that need no GPU, and ``nox -l`` lists the rest.

Arguments after ``--`` go to the command that a session runs.
"""

import shutil
import subprocess

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")


def requirements(*groups):
    return nox.project.dependency_groups(PROJECT, *groups)


def install(session, *groups, project="."):
    # Most of the frameworks' modules are never imported, so compile each on first use, and keep it.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.install("--no-compile", "--editable", project, *requirements(*groups))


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
    session.run("pytest", *options, *session.posargs, env={"XPLOSS_CACHE_DIR": str(kernels)})


def require_gpu(session):
    """Stops before gigabytes of CUDA libraries are fetched for nothing."""
    smi = shutil.which("nvidia-smi")
    if not smi or b"GPU" not in subprocess.run([smi, "-L"], capture_output=True).stdout:
        session.error("this needs an NVIDIA GPU, and nvidia-smi lists none")


@nox.session
def lint(session):
    """Check style and formatting."""
    session.install(*requirements("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Check the package's types."""
    install(session, "types")
    session.run("mypy", "--strict", "src")


@nox.session
def numpy(session):
    """Test on NumPy and array-api-strict, with neither torch nor JAX installed."""
    install(session, "test", "strict")
    run_suite(session, "numpy")


@nox.session
def torch(session):
    """Test on torch, without JAX installed."""
    install(session, "test", "torch", "triton")
    run_suite(session, "torch")


@nox.session
def jax(session):
    """Test on JAX, without torch installed."""
    install(session, "test", "jax")
    run_suite(session, "jax")


@nox.session
def parity(session):
    """Test against the peers, with every framework installed."""
    install(session, "test", "bench", "parity")
    run_suite(session, "parity")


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
def bench(session):
    """Race xploss against its peers. With `cuda` among the arguments, install for a GPU."""
    on_gpu = any(argument.rpartition("=")[2] == "cuda" for argument in session.posargs)
    if on_gpu:
        require_gpu(session)
    install(session, "bench-cuda" if on_gpu else "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)

"""Everything that CI checks, and the benchmarks. `nox -l` lists the sessions."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests", "newest", "wheel", "docs"]
nox.options.error_on_missing_interpreters = False
# uv compiles nothing as it installs, so without this every test process would compile its imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# The CPU build where pip is pointed at one; elsewhere any release that the extra allows will do.
TORCH = "torch==2.13.0"
PYTEST = ("pytest", "-q", "-n", "auto", "--dist", "worksteal")


def python_for(*versions):
    """The first of these Pythons that is on the PATH or under pyenv, or None."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    for version in versions:
        for path in [shutil.which(f"python{version}"), *glob.glob(f"{pyenv}/{version}.*/bin/python")]:
            if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
                return path
    return None


NEWER_PYTHON = python_for("3.13", "3.12")


@nox.session(venv_backend="uv|venv")
def lint(session):
    """Check style, and the layering of the packages."""
    session.install("ruff", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", env={"PYTHONPATH": os.pathsep.join([".", "backends"])})


@nox.session(venv_backend="uv|venv")
def types(session):
    """Check the source's type annotations."""
    session.install("-e", ".", "mypy")
    session.run("mypy")


@nox.session(venv_backend="uv|venv", venv_params=["--seed"] if shutil.which("uv") else [])
def tests(session):
    """Run the tests, the examples and the manual's code, with the oldest supported JAX and with torch."""
    session.install("-e", ".[test]", "jax==0.10.*")
    session.run("python", "-m", "pip", "install", "-q", TORCH)
    session.run(*PYTEST, *session.posargs)


@nox.session(python=NEWER_PYTHON or sys.executable, venv_backend="uv|venv", name="newest")
def newest(session):
    """Run the tests with the newest JAX, which needs a newer Python."""
    if NEWER_PYTHON is None:
        session.skip("Python 3.12 or 3.13 was not found")
    session.install("-e", ".[test]")
    session.run(*PYTEST, *(session.posargs or ["-m", "not exhaustive"]))


@nox.session(venv_backend="uv|venv")
def wheel(session):
    """Install from a git URL, then from a wheel built from the sdist, and run each outside the checkout."""
    checkout, scratch = Path.cwd(), Path(session.create_tmp()).resolve()
    session.install("build")
    session.run("python", "-m", "build", "--outdir", str(scratch), silent=True)
    sources = [str(next(scratch.glob("*.whl")))]
    if (checkout / ".git").exists():
        sources.insert(0, f"diface @ git+{checkout.as_uri()}")
    session.chdir(scratch)
    for source in sources:
        session.install("--force-reinstall", source)
        session.run("python", "-I", "-m", "diface", silent=True)
    session.run("python", "-I", str(checkout / "examples" / "stiff_ode.py"))


@nox.session(venv_backend="uv|venv")
def docs(session):
    """Build the manual into site/, failing on any warning."""
    session.install("mkdocs>=1.6,<2", "mkdocs-material", "mkdocstrings[python]", "ruff")
    session.run("mkdocs", "build", "--strict", "--quiet")


@nox.session(python=python_for("3.12") or sys.executable, venv_backend="uv|venv", name="benchmarks")
def benchmarks(session):
    """Measure speed beside the peers. Name other scripts of benchmarks/ after `--`, such as `-- sparse`."""
    session.install("-e", ".[test]", "-r", "benchmarks/requirements.txt")
    name, *options = session.posargs or ["speed"]
    session.run("python", f"benchmarks/{name}.py", *options)

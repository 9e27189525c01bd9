import gc
import os
import tempfile

import hypothesis
import jax
import pytest
from helpers import solve_shelf

from ifdd_jax.experiments.cli.process import configure_jax

# Tests, commands and subprocesses share one new cache, and leave the user's alone.
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("IFDD_TEST_CACHE", tempfile.mkdtemp())
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, whose pools would spin on each other
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # They also share any GPU.
configure_jax()  # A command that a test runs would otherwise do this for the tests after it.
gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and few of them are cycles.
QUICK = "jax_disable_most_optimizations"
jax.config.update(QUICK, True)
os.environ[QUICK.upper()] = "1"  # for subprocesses
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Most tests spend their time compiling, so only the marked ones get optimized machine code."""
    if request.node.get_closest_marker("optimized") is None:
        yield
        return
    jax.clear_caches()  # They hold code that was compiled the other way.
    jax.config.update(QUICK, False)
    yield
    jax.config.update(QUICK, True)
    jax.clear_caches()


@pytest.fixture
def ifdd_command(capsys):
    """Run `ifdd …` in this process. Returns the exit status, stdout and stderr."""
    from ifdd_jax.experiments.cli.commands import main

    def run(*words):
        status = main([part for w in words for part in (w.split() if type(w) is str else [str(w)])])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def solved():
    """Two seeds of `solve` on the shelf."""
    return solve_shelf()


@pytest.fixture
def on_cpu():
    """For tests of the CPU's kernels, even where `JAX_DEFAULT_DEVICE` names an accelerator."""
    with jax.default_device("cpu"):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """The names of the programs that JAX compiles during a test."""
    compiled, compile_ = [], jax._src.compiler.compile_or_get_cached

    def note(backend, module, *rest, **options):
        compiled.append(module.operation.attributes["sym_name"].value)
        return compile_(backend, module, *rest, **options)

    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", note)
    return compiled

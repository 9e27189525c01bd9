import os
import tempfile

import hypothesis
import jax
import pytest

# Commands and subprocesses share one cache for the session, and leave the user's alone.
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("IFDD_TEST_CACHE", tempfile.mkdtemp())
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Most tests spend their time compiling, so only the marked ones get optimized machine code."""
    wanted = request.node.get_closest_marker("optimized") is not None
    jax.config.update("jax_disable_most_optimizations", not wanted)


@pytest.fixture
def ifdd_command(capsys):
    """Run `ifdd …` in this process. Returns the exit status, stdout and stderr."""
    from ifdd_jax.experiments.cli import main

    def run(*words):
        status = main([part for w in words for part in (w.split() if type(w) is str else [str(w)])])
        return status, *capsys.readouterr()

    return run

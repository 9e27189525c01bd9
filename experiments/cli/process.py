"""Settings for a whole process, which the command line may choose and the library must not."""

import contextlib
import gc
import os
import tempfile
from pathlib import Path

import jax

from ..._backend import executables
from ...running.fingerprints import code_digest


def configure_jax(keep_executables: bool = False) -> None:
    """Call this before JAX first uses a device."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError, RuntimeError):  # With no home, nothing is kept.
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ifdd_jax")
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            jax.config.update("jax_compilation_cache_dir", str(folder))
    cache = jax.config.values["jax_compilation_cache_dir"]
    is_local = cache and "://" not in cache and jax.config.values["jax_enable_compilation_cache"]
    if keep_executables and is_local:
        executables.folder = Path(cache, "executables", code_digest())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Asynchronous calls on a CPU wait for each other, even when they come from different threads.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    gc.freeze()  # Tracing sets off many collections, which need not search the imports.

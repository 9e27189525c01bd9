import subprocess
import sys

import pytest

LOOPS = """
import constants
from constants import SCALE
from ifdd_jax._backend.native import cached

@cached(constants)
def scaled(x):
    return SCALE * x

print(scaled(1), len(scaled.stats.cache_hits))
"""


@pytest.mark.slow
def test_an_edit_of_another_file_leaves_no_stale_code(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)
    printed = []
    for scale in (2, 2, 30):
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        command = [sys.executable, "-B", "loops.py"]
        printed.append(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert printed == [["2", "0"], ["2", "1"], ["30", "0"]]


def test_compiling_registers_no_type_while_another_thread_may_look_one_up():
    code = """
from numba.core.typing.typeof import typeof_impl
from ifdd_jax._backend.native import uncached
before = len(typeof_impl.registry)
uncached(lambda x: x + 1)(1)
print(len(typeof_impl.registry) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0"

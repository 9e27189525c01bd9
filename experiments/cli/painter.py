"""A command's plot, from a second process that loads Matplotlib while this one loads JAX."""

import io
import pickle
import subprocess
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...plot.series import Series

_waiting: list[subprocess.Popen] = []


def start() -> None:
    """The process ends when it has drawn, or when this one ends. Ctrl-C does not reach it."""
    pipe, command = subprocess.PIPE, [sys.executable, "-m", __name__]
    _waiting.append(
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
    )


def png(shown: "list[Series]") -> bytes:
    """Without a waiting process, or if it fails, this one draws, and so shows any error."""
    if _waiting:
        process = _waiting.pop()
        picture = process.communicate(pickle.dumps(shown))[0]
        if process.returncode == 0:
            return picture
    from ...plot.curves import drawn

    drawn(shown).savefig(picture_file := io.BytesIO(), format="png")
    return picture_file.getvalue()


if __name__ == "__main__":
    import gc

    import numpy as np

    from ...plot.series import Series

    gc.disable()
    png([Series("", "", (1, 2), [("", np.eye(2))] * 2)])  # Loads all that drawing needs.
    sys.stdout.buffer.write(png(pickle.load(sys.stdin.buffer)))
    gc.freeze()

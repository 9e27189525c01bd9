import io

import nbclient
import nbformat

from ifdd_jax.report.progress import counted


def test_a_bar_shows_in_a_terminal_and_nowhere_else(monkeypatch):
    for terminal in True, False:
        monkeypatch.setattr("sys.stderr", stream := io.StringIO())
        stream.isatty = lambda terminal=terminal: terminal
        assert list(counted("abc", "letter")) == ["a", "b", "c"]
        assert bool(stream.getvalue()) == terminal


def test_a_notebook_shows_a_bar_that_needs_no_widgets():
    code = (
        "import sys; sys.modules['ipywidgets'] = None\n"
        "from ifdd_jax.report.progress import counted\n"
        "letters = list(counted('abc', 'letter'))"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    outputs = nbclient.execute(notebook, timeout=60).cells[0].outputs
    text = "".join(output.text for output in outputs)
    assert "3/3" in text and "Warning" not in text

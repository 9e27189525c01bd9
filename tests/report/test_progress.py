import io

from ifdd_jax.report.progress import counted


def test_a_bar_shows_in_a_terminal_and_nowhere_else(monkeypatch):
    for terminal in True, False:
        monkeypatch.setattr("sys.stderr", stream := io.StringIO())
        stream.isatty = lambda terminal=terminal: terminal
        assert list(counted("abc", "letter")) == ["a", "b", "c"]
        assert bool(stream.getvalue()) == terminal

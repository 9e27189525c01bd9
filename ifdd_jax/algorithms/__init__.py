"""The three ways to learn: the paper's, from a simulator, and from a log."""

"""The TD learner: its settings, its state, and the one step that changes it."""

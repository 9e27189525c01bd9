"""Learning and evaluation from a log, which `fit`, `estimate` and a `start` share."""

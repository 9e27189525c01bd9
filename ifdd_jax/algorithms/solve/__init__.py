"""`solve`: a good policy from a simulator, with nothing to tune."""

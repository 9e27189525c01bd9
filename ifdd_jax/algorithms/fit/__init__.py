"""`fit`: a policy from a log."""

"""Logs of what was done and what came of it: reading and checking them."""

"""Logs of what was done and what came of it: reading, checking and making them."""

"""A readable model of a problem, learned from real steps, which is an environment of its own."""

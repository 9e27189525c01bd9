"""Where experience comes from: JAX and Python environments, and greedy evaluation in them."""

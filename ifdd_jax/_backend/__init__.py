"""What exists only for the sake of XLA and Numba. Nothing here knows about learning."""

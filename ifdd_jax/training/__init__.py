"""`train`: the paper's iFDD and its baselines, on many seeds."""

"""Presets, the command line, the paper's report, exact optima and benchmarks."""

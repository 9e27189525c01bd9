"""What all ways of learning share: a checked plan, groups of seeds, checkpoints and saves."""

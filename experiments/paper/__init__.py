"""The paper's experiments, and the ablation of its best presets."""

"""The representations. `base` has the contract that plugs each into the learner."""

"""The online learner of `solve`: Q(λ) with replay and discovery, in a simulator or a model."""

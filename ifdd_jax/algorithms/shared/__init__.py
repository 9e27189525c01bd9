"""The learner of rules that all objects share."""

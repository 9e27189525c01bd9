"""`Learner`: the same learning, in a loop that the user owns."""

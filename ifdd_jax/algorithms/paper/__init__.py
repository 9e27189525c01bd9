"""`train`, `Learner` and `tune`: the paper's TD learning, with every setting exposed."""

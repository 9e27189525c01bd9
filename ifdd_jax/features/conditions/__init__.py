"""The features of `solve` and `fit`: conjunctions of conditions, all active where they hold."""

"""Where pickles of format 2 look for `Learner`."""

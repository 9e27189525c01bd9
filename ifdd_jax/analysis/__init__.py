"""What can be said of a policy. Each analysis is a function of it."""

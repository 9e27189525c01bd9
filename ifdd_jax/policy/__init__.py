"""What acts: a linear policy, a tree, and either as a file of plain Python."""

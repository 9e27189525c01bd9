"""The representations that the paper compares iFDD with."""

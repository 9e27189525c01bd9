"""Problems that are many of one thing: their layout, and what may be asked of each object."""

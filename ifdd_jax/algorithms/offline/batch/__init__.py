"""The published batch methods: LSTD, LSPI, Batch-iFDD and OMP-TD."""

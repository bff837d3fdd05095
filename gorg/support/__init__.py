"""Plumbing that knows nothing of arrays: the disk cache, pickles, stack frames and MPI jobs."""

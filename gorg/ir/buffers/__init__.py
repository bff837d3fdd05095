"""Buffer assignment, the pass that decides which values share memory. Start with `assign.py`."""

"""Functions of one element at a time, and casts. `table.py` has a row for each function."""

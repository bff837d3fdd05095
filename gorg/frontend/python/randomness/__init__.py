"""Draws from the generators of NumPy and of Python. `seeded.py` is the way in."""

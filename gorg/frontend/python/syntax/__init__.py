"""From a function to one that calls hooks. `conversion.py` has the steps in order."""

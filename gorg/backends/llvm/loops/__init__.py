"""Loops at the speed of C: each nest is a function, with small kernels inline."""

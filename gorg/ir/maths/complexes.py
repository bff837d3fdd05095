"""The maths functions of complex numbers, from those of their parts."""

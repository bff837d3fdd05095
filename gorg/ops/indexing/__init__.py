"""Reading and writing parts of an array: slices, gathers and scatters."""

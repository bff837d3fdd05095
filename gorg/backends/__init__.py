"""The backends schedule, print and run a program of kernels. They know no op."""

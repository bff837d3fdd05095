"""Ops that combine the elements along axes: sums, running sums, softmax and norms."""

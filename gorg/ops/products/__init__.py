"""Sums of products: `matmul`, `tensordot` and `einsum`."""

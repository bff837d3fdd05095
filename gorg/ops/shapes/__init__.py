"""Ops that move, stretch, pad or repeat elements, and compute nothing from them."""

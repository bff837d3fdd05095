"""Nodes, the `Op` contract, and the drivers that do nothing but call an op's methods."""

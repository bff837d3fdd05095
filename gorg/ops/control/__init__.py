"""Loops and branches: the ops that hold bodies."""

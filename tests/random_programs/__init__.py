"""Seeded imperative programs, which must do under `jit` and the transforms what they do in Python.

`grammar.py` has the forms, `drawing.py` makes a program of them, and `checking.py` judges it.
"""

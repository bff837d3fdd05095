"""Ordinary Python under a trace.

Python still runs the user's function, but from a syntax tree in which each operation calls a hook.
A hook does what Python would, unless a value is symbolic, and then it builds nodes.

    syntax/       finds a function's source, and rewrites it
    control/      branches and loops on data, `try`, and the values that they join
    world/        what is read from outside and its guards; what is written there
    randomness/   draws from NumPy's and Python's generators
    here          the hooks for expressions and calls, and `tracing.py`, which starts it all
"""

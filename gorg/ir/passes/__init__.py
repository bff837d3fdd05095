"""The passes, which `gorg.ir.pipeline` runs in order, and the few files that they share.

Each opens with a program before and after it, as `GORG_PRINT_IR` shows them without their labels.
tests/ir/passes/test_docstrings.py holds those to what the pass does.
"""

"""A frozen graph as JSON and a table of arrays, which both files and pickles hold.

docs/files.md describes the format. `writer.py` and `reader.py` are each other's inverse.
"""

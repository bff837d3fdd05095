"""gorg's own scalar functions, written in the primitives that every backend has."""

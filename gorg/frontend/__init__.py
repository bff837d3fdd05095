"""From a user's Python function to a graph: `jit`, `infer`, signatures and the transforms."""

"""Control flow that depends on data. Each region is traced, undone, and then joined."""

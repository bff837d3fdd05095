"""The CPU backend: explicit vectors in LLVM IR, run as one native call on a pool of threads."""

"""The middle of the compiler: stages, their fusion into kernels, and the memory plan.

Nothing here knows an op or a target. `gorg.ir.pipeline` lists the passes in order, and
`gorg.ir.verify` says what holds between them.
"""

"""Training on several processes or machines, over MPI. Every rank must import this."""

from gorg.distributed.data_parallel import DataParallel
from gorg.distributed.reduction import all_reduce

__all__ = ["DataParallel", "all_reduce"]

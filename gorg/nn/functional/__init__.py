"""The functions of `gorg.nn`, by family. They build nodes, and hold no variables."""

from typing import Any

from gorg.nn.functional.dense import attention as attention
from gorg.nn.functional.dense import dropout as dropout
from gorg.nn.functional.dense import embedding as embedding
from gorg.nn.functional.dense import linear as linear


def __getattr__(name: str) -> Any:
    """This package shares its name with PyTorch's, and offers only a few of those functions."""
    raise AttributeError(f"gorg.nn.functional has no {name}; the functions are in gorg.nn itself")

"""The one frame of gorg's that counts as the outside: see `frames.py`."""

from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Make a call that the user's line asks for, so that the function takes it for the user's."""
    return function(*args, **keywords)

"""Types and their inference.

A tensor's type is a dtype and a shape, either of which may hold variables. An op's scheme is its
only shape rule: applying the op instantiates the scheme and unifies it with the operands' types.
"""

from gorg.types.schemes import Scheme
from gorg.types.syntax import parse
from gorg.types.terms import Type

__all__ = ["Scheme", "Type", "parse"]

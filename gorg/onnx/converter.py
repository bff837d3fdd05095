"""How a converter is called. Its signature says what it needs.

| Parameter | Is given |
|---|---|
| Positional | The operand in that place as a node, or None if it is left out |
| Annotated `Known` | The operand as numbers and sizes. Older opsets have it as an attribute |
| Annotated `Value` | The operand as it is, whether known or not |
| Keyword | The attribute of that name. One that the converter lacks is refused |
| `site` | The `Site` |

It returns a value, or a sequence with at least one for each output that the node has.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import attrs
import onnx

from gorg.onnx.protos import UnsupportedError
from gorg.onnx.values import Known, Value, as_node

Converter: TypeAlias = Callable[..., Any]


class Surroundings(Protocol):
    def known(self, value: Value, name: str) -> Known: ...

    def subgraph(self, graph: onnx.GraphProto, operands: Sequence[Value]) -> list[Value]: ...

    def require(self, size: Any, least: Any, problem: str) -> None: ...


@attrs.frozen
class Site:
    """The place in a graph at which an op is used."""

    version: int
    outputs: int
    scope: Surroundings

    def require_equal(self, left: Any, right: Any, problem: str) -> None:
        """As two bounds, since inference takes `n = 3` for a mistake where `n` is declared."""
        self.scope.require(left, right, problem)
        self.scope.require(right, left, problem)

    def require_shape(self, name: str, x: Value, shape: Sequence[Any]) -> None:
        """For an operand that ONNX does not broadcast, and gorg's ops would."""
        problem = f"the shape of {name} is {x.shape}, and must be {tuple(shape)}"
        if len(x.shape) != len(shape):
            raise ValueError(problem)
        for found, wanted in zip(x.shape, shape, strict=True):
            self.require_equal(found, wanted, problem)


@functools.cache
def _parameters(converter: Converter) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(converter).parameters


def _parameter(converter: Converter, place: int) -> inspect.Parameter:
    positional = [p for p in _parameters(converter).values() if p.kind < p.KEYWORD_ONLY]
    if place < len(positional):
        return positional[place]
    if positional and positional[-1].kind == inspect.Parameter.VAR_POSITIONAL:
        return positional[-1]
    raise TypeError(f"it has more than {len(positional)} operands")


def must_know(converter: Converter, place: int) -> bool:
    try:
        return bool(_parameter(converter, place).annotation == "Known")
    except TypeError:
        return False


def call(
    converter: Converter, site: Site, attributes: Mapping[str, Any], operands: Sequence[Any]
) -> list[Value]:
    parameters = _parameters(converter)
    if unknown := attributes.keys() - parameters.keys():
        raise UnsupportedError(f"gorg lacks the attribute {', '.join(sorted(unknown))}")
    arguments = []
    for place, operand in enumerate(operands):
        parameter = _parameter(converter, place)
        if operand is None or str(parameter.annotation).startswith("Value"):
            arguments.append(operand)
        elif must_know(converter, place):
            arguments.append(site.scope.known(operand, parameter.name))
        else:
            arguments.append(as_node(operand))
    result = converter(*arguments, **attributes, **({"site": site} if "site" in parameters else {}))
    return list(result) if isinstance(result, tuple | list) else [result]


def choice(name: str, value: Any, options: Mapping[Any, Any]) -> Any:
    if value not in options:
        raise UnsupportedError(f"gorg lacks {name}={value!r}")
    return options[value]

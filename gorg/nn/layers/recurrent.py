"""`LSTM` and `GRU`. All steps' inputs are projected by one product, before the `scan`."""

from __future__ import annotations

import functools
from typing import Any, ClassVar, TypeAlias

from gorg.diagnostics import settings
from gorg.graph.node import Node, known_sizes, refuse, splat
from gorg.nn.functional.dense import layer_dropout, linear
from gorg.nn.functional.operands import shaped
from gorg.nn.layers.base import Layer, Shapes
from gorg.ops.control.functions import scan
from gorg.ops.elementwise.table import call
from gorg.ops.elementwise.widths import floating
from gorg.ops.indexing.slicing import concat, stack
from gorg.ops.shapes.layout import permute_dims
from gorg.types.terms import Shape

State: TypeAlias = tuple[Node, ...]

_sigmoid = functools.partial(call, "sigmoid")
_tanh = functools.partial(call, "tanh")


class _Recurrent(Layer):
    _gates: ClassVar[int]
    _states: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        input_size: int | None,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        self.hidden_size = settings.count("hidden_size", hidden_size)
        self.num_layers = settings.count("num_layers", num_layers)
        self.dropout = settings.number("dropout", dropout, 0, 1)
        self.bias = bias
        self.batch_first = batch_first
        self.bidirectional = bidirectional
        self._directions = ("", "_reverse") if bidirectional else ("",)
        self._set_up("input_size", input_size, dtype)

    def _shapes(self, size: int) -> Shapes:
        rows = self._gates * self.hidden_size
        shapes: dict[str, tuple[int, ...] | None] = {}
        for layer in range(self.num_layers):
            inputs = self.hidden_size * len(self._directions) if layer else size
            for suffix in (f"_l{layer}{direction}" for direction in self._directions):
                shapes[f"weight_ih{suffix}"] = rows, inputs
                shapes[f"weight_hh{suffix}"] = rows, self.hidden_size
                shapes[f"bias_ih{suffix}"] = (rows,) if self.bias else None
                shapes[f"bias_hh{suffix}"] = (rows,) if self.bias else None
        return shapes

    def _fan_in(self, size: int) -> int:
        return self.hidden_size

    def _split(self, gates: Node) -> list[Node]:
        size = self.hidden_size
        return [gates[..., k * size : (k + 1) * size] for k in range(self._gates)]

    def _following(self, state: State, given: Node, recurrent: Node) -> State:
        """The next state, from the projections of the input and of the last output."""
        raise NotImplementedError

    def _one_way(self, x: Node, start: State, suffix: str) -> tuple[State, Node]:
        def projected(value: Node, kind: str) -> Node:
            weight = getattr(self, f"weight_{kind}{suffix}")
            return linear(value, weight, getattr(self, f"bias_{kind}{suffix}"))

        def step(state: State, given: Node) -> tuple[State, Node]:
            state = self._following(state, given, projected(state[0], "hh"))
            return state, state[0]

        return scan(step, start, projected(x, "ih"), reverse=suffix.endswith("reverse"))

    def _run(self, x: Any, given: Any) -> tuple[Node, State]:
        x = floating(x)
        if x.ndim not in (2, 3):
            axes = "batch, time" if self.batch_first else "time, batch"
            refuse(f"the input must be [{axes}, features] or [time, features], not {x.type}")
        self._check_input(x, -1, "features")
        order = (1, 0, 2) if self.batch_first and x.ndim == 3 else range(x.ndim)
        x = permute_dims(x, order)
        count = self.num_layers * len(self._directions)
        shape = Shape((count, *known_sizes(x)[1:-1], self.hidden_size))
        starts: list[Node] = [splat(shape, x.dtype)] * len(self._states)
        if given is not None:
            pairs = zip(self._states, given, strict=True)
            starts = [shaped(name, value, x, shape) for name, value in pairs]

        ends: list[State] = []
        for layer in range(self.num_layers):
            x = layer_dropout(x, self.dropout if layer else 0)
            outputs = []
            for direction in self._directions:
                start = tuple(state[len(ends)] for state in starts)
                end, y = self._one_way(x, start, f"_l{layer}{direction}")
                ends.append(end)
                outputs.append(y)
            x = concat(outputs, -1)
        return permute_dims(x, order), tuple(map(stack, zip(*ends, strict=True)))


class LSTM(_Recurrent):
    """`lstm(x, hx=None)` gives `(output, (h, c))`, and starts from `hx = (h, c)` or from zeros.

    `x` is `[time, batch, features]`, or `[batch, time, features]` with `batch_first`, or has no
    batch. A state is `[num_layers * directions, batch, hidden_size]`.

    >>> lstm = gorg.nn.LSTM(8, 16, num_layers=2, batch_first=True)
    >>> output, (h, c) = lstm(gorg.input("x", "f32[batch, time, 8]"))
    >>> output.type, h.type
    (f32[batch, time, 16], f32[2, batch, 16])
    """

    _gates = 4
    _states = ("h", "c")

    def _following(self, state: State, given: Node, recurrent: Node) -> State:
        input_gate, forget_gate, candidate, output_gate = self._split(given + recurrent)
        cell = _sigmoid(forget_gate) * state[1] + _sigmoid(input_gate) * _tanh(candidate)
        return _sigmoid(output_gate) * _tanh(cell), cell

    def forward(self, x: Any, hx: Any = None) -> tuple[Node, State]:
        if hx is not None and (not isinstance(hx, tuple | list) or len(hx) != 2):
            refuse("the state of an LSTM is a pair, (h, c)")
        return self._run(x, hx)


class GRU(_Recurrent):
    """`gru(x, hx=None)` gives `(output, h)`. Settings and shapes are as for `LSTM`.

    >>> output, h = gorg.nn.GRU(8, 16, bidirectional=True)(gorg.input("x", "f32[time, batch, 8]"))
    >>> output.type, h.type
    (f32[time, batch, 32], f32[2, batch, 16])
    """

    _gates = 3
    _states = ("hx",)

    def _following(self, state: State, given: Node, recurrent: Node) -> State:
        of_input = self._split(given)
        of_state = self._split(recurrent)
        reset = _sigmoid(of_input[0] + of_state[0])
        update = _sigmoid(of_input[1] + of_state[1])
        candidate = _tanh(of_input[2] + reset * of_state[2])
        return (candidate + update * (state[0] - candidate),)

    def forward(self, x: Any, hx: Any = None) -> tuple[Node, Node]:
        output, (h,) = self._run(x, None if hx is None else [hx])
        return output, h

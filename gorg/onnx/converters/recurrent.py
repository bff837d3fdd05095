"""RNN, GRU and LSTM, each one `scan` for each direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

import gorg
from gorg import Node
from gorg.onnx.converters.axes import checked_lengths
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.scope import Converter, Scope, choice

_ACTIVATIONS = {"relu": gorg.nn.relu, "sigmoid": gorg.sigmoid, "tanh": gorg.tanh}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@attrs.frozen
class _Cell:
    """One direction's part in a step. Each step is given `x @ W.T`, with its bias."""

    weights: Node
    bias: Node
    peepholes: Node | None
    activations: Sequence[Callable[[Node], Node]]
    resets_last: bool

    def rnn(self, x: Node, h: Node) -> list[Node]:
        return [self.activations[0](x + self._linear(h))]

    def gru(self, x: Node, h: Node) -> list[Node]:
        gate, candidate = self.activations
        last = 2 * h.shape[-1]
        z, r = _split(gate(x[:, :last] + self._linear(h, slice(last))), 2)
        rows = slice(last, None)
        recalled = r * self._linear(h, rows) if self.resets_last else self._linear(r * h, rows)
        return [(1 - z) * candidate(x[:, last:] + recalled) + z * h]

    def lstm(self, x: Node, h: Node, c: Node) -> list[Node]:
        gate, candidate, output = self.activations
        i, o, f, fresh = _split(x + self._linear(h), 4)
        if self.peepholes is not None:
            into, out_of, forget = _split(self.peepholes, 3)
            i = i + into * c
            f = f + forget * c
        c = gate(f) * c + gate(i) * candidate(fresh)
        return [gate(o if self.peepholes is None else o + out_of * c) * output(c), c]

    def _linear(self, h: Node, rows: slice = slice(None)) -> Node:
        return h @ self.weights[rows].T + self.bias[rows]


def _split(x: Node, count: int) -> list[Node]:
    size = x.shape[-1] // count
    return [x[..., k * size : (k + 1) * size] for k in range(count)]


def _run(
    step: Converter, xs: Node, state: list[Node], lengths: Node | None, backwards: bool
) -> list[Node]:
    """Each step's output, and the last state. Past its length, a sequence gives zeros."""

    def turn(old: list[Node], row: tuple[Node, Node]) -> tuple[list[Node], Node]:
        new = step(row[0], *old)
        if lengths is None:
            return new, new[0]
        is_live = (row[1] < lengths)[:, None]
        kept = [gorg.where(is_live, a, b) for a, b in zip(new, old, strict=True)]
        return kept, gorg.where(is_live, new[0], 0)

    last, ys = gorg.scan(turn, state, (xs, gorg.arange(xs.shape[0])), reverse=backwards)
    if lengths is not None:  # In ONNX Runtime, an empty sequence does not keep its first state.
        last = [gorg.where((lengths > 0)[:, None], each, 0) for each in last]
    return [ys, *last]


def _recurrent(step: Converter, defaults: list[str], states: int) -> Converter:
    def convert(
        x: Node, w: Node, r: Node, b: Node | None = None, lengths: Node | None = None,
        h: Node | None = None, c: Node | None = None, peepholes: Node | None = None, *,
        activations: Sequence[str] = (), direction: str = "forward", hidden_size: int = 0,
        layout: int = 0, linear_before_reset: int = 0, input_forget: int = 0, scope: Scope,
    ) -> Any:  # fmt: skip
        if input_forget:
            raise UnsupportedError("gorg lacks input_forget=1")
        if layout:
            x = x.swapaxes(0, 1)
            h, c = (s if s is None else s.swapaxes(0, 1) for s in (h, c))
        if lengths is not None:
            lengths = checked_lengths(lengths, x.shape[1], x.shape[0], scope)
        zeros = gorg.zeros((x.shape[1], r.shape[-1]), x.dtype)
        results = []
        for k, backwards in enumerate(choice("direction", direction, _BACKWARDS)):
            names = activations[k * len(defaults) :][: len(defaults)] or defaults
            given, own = _split(gorg.zeros(2 * r.shape[1], x.dtype) if b is None else b[k], 2)
            cell = _Cell(
                r[k],
                own,
                None if peepholes is None else peepholes[k],
                [choice("activations", name.lower(), _ACTIVATIONS) for name in names],
                bool(linear_before_reset),
            )
            state = [zeros if s is None else s[k] for s in (h, c)[:states]]
            results.append(_run(partial(step, cell), x @ w[k].T + given, state, lengths, backwards))
        ys, *last = zip(*results, strict=True)
        y = gorg.stack(ys, 1)
        return y.transpose(2, 0, 1, 3) if layout else y, *(gorg.stack(s, layout) for s in last)

    return convert


CONVERTERS: dict[str, Converter] = {
    "GRU": _recurrent(_Cell.gru, ["sigmoid", "tanh"], 1),
    "LSTM": _recurrent(_Cell.lstm, ["sigmoid", "tanh", "tanh"], 2),
    "RNN": _recurrent(_Cell.rnn, ["tanh"], 1),
}

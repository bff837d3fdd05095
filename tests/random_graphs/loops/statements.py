"""An imperative program, and its source for gorg and for NumPy.

Expressions are text that means the same in both, with `xp` as the namespace.

    for i in turns(range(1, n)):        def body(i, state):
        x[i] = x[i - 1]                     (x,) = state
                                            x = x.at[i].set(x[i - 1])
                                            return (x,)
                                        (x,) = xp.fori_loop(1, n, body, (x,))
"""

from __future__ import annotations

import attrs

# All that a program takes and may change, with the axes of each. `k` has indices for the axis `n`.
# `tally` is only added to, so whatever goes into it is needed.
FLOATS = {"x": "n", "y": "n", "z": "n", "w": "m", "a": "nm", "b": "nm", "s": "", "t": ""}
STATE = FLOATS | {"tally": "", "k": "n", "p": ""}


@attrs.frozen
class Assign:
    """Of several names at once. A name that is not in `STATE` lasts to the end of its block."""

    names: tuple[str, ...]
    values: tuple[str, ...]


@attrs.frozen
class Update:
    name: str
    index: str
    method: str
    """One of `set` and `add`."""
    value: str


@attrs.frozen
class For:
    index: str
    lower: str
    upper: str
    body: Block


@attrs.frozen
class While:
    """A `For` that also ends when `condition` fails."""

    index: str
    lower: str
    upper: str
    condition: str
    body: Block
    max_steps: str = "None"


@attrs.frozen
class Scan:
    """Over the axis `n` of `scanned`. Each turn ends by giving `row`, and these make `name`."""

    index: str
    element: str
    scanned: str
    reverse: bool
    body: Block
    row: str
    name: str


@attrs.frozen
class Branch:
    """A `cond`, whose first arm is for false, a `switch`, or a `checkpoint` of its one arm."""

    kind: str
    selector: str
    arms: tuple[Block, ...]
    has_operands: bool
    """Whether the arms take the state as operands, and do not capture it."""


Statement = Assign | Update | For | While | Scan | Branch
Block = tuple[Statement, ...]


def _changed(block):
    found = set()
    for statement in block:
        match statement:
            case Assign(names):
                found.update(names)
            case Update(name):
                found.add(name)
            case For(body=body) | While(body=body):
                found.update(_changed(body))
            case Scan(body=body, name=name):
                found.update([*_changed(body), name])
            case Branch(arms=arms):
                found.update(*map(_changed, arms))
    return [name for name in STATE if name in found]


def _tuple(items):
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


def _function(header, first, block, result):
    return [f"def {header}:", *_indented([*first, *_for_gorg(block), f"return {result}"])]


def _for_gorg(block):
    for statement in block:
        match statement:
            case Assign(names, values):
                yield f"{', '.join(names)} = {', '.join(values)}"
            case Update(name, index, method, value):
                yield f"{name} = {name}.at[{index}].{method}({value})"
            case For(i, lower, upper, body):
                state = _tuple(_changed(body))
                yield from _function(f"body({i}, state)", [f"{state} = state"], body, state)
                yield f"{state} = xp.fori_loop({lower}, {upper}, body, {state})"
            case While(i, lower, upper, condition, body, max_steps):
                state = _tuple(_changed(body))
                first = [f"{i}, {state} = state"]
                yield from _function("goes(state)", first, (), f"({i} < {upper}) & ({condition})")
                yield from _function("body(state)", first, body, f"{i} + 1, {state}")
                start = f"(xp.asarray({lower}), {state})"
                yield f"_, {state} = xp.while_loop(goes, body, {start}, max_steps={max_steps})"
            case Scan(i, element, scanned, reverse, body, row, name):
                state = _tuple(_changed(body))
                first = [f"{state}, ({i}, {element}) = state, pair"]
                yield from _function("body(state, pair)", first, body, f"{state}, {row}")
                pairs = f"(xp.arange(n), {scanned})"
                yield f"{state}, {name} = xp.scan(body, {state}, {pairs}, reverse={reverse})"
            case Branch(kind, selector, arms, has_operands):
                changed = _changed([statement])
                state, names = _tuple(changed), [f"arm{k}" for k in range(len(arms))]
                parameters = ", ".join(x if has_operands else f"{x}={x}" for x in changed)
                for name, arm in zip(names, arms, strict=True):
                    yield from _function(f"{name}({parameters})", [], arm, state)
                start = {
                    "cond": f"xp.cond({selector}, arm1, arm0, ",
                    "switch": f"xp.switch({selector}, {_tuple(names)}, ",
                    "checkpoint": "xp.checkpoint(arm0)(",
                }
                yield f"{state} = {start[kind]}{', '.join(changed if has_operands else [])})"


def _for_numpy(block):
    """Its loops go over `turns`, which counts them. `own` copies an array."""
    for statement in block:
        match statement:
            case Assign(names, values):
                yield f"{', '.join(names)} = {', '.join(f'own({x})' for x in values)}"
            case Update(name, index, "set", value):
                yield f"{name}[{index}] = own({value})"
            case Update(name, index, "add", value):
                yield f"xp.add.at({name}, xp.s_[{index}], own({value}))"
            case For(i, lower, upper, body):
                yield f"for {i} in turns(range({lower}, {upper})):"
                yield from _indented([*_for_numpy(body)])
            case While(i, lower, upper, condition, body):
                yield f"{i} = {lower}"
                yield f"for _ in turns(iter(lambda: ({i} < {upper}) & ({condition}), False)):"
                yield from _indented([*_for_numpy(body), f"{i} = {i} + 1"])
            case Scan(i, element, scanned, reverse, body, row, name):
                yield f"pairs, rows_{i} = [*enumerate(own({scanned}))], own({name})"
                yield f"for {i}, {element} in turns(pairs[::{-1 if reverse else 1}]):"
                yield from _indented([*_for_numpy(body), f"rows_{i}[{i}] = {row}"])
                yield f"{name} = rows_{i}"
            case Branch(_, selector, arms):
                yield f"match min(max(int({selector}), 0), {len(arms) - 1}):"
                for k, arm in enumerate(arms):
                    yield from _indented([f"case {k}:", *_indented([*_for_numpy(arm)])])


def source(block, results, *, for_gorg, measured="a"):
    """That of `program`, which takes `STATE` by keyword, and gives the `results` in a dict."""
    lines = [f"n, m = {measured}.shape", *(_for_gorg if for_gorg else _for_numpy)(block)]
    lines.append(f"return dict({', '.join(f'{name}={name}' for name in results)})")
    return "\n".join([f"def program({', '.join(STATE)}):", *_indented(lines)])

"""Making a case that fails as small as it can be."""

import ast

import attrs

from tests.random_graphs.loops.statements import Assign, Branch, For, Scan, Update, While

_EXPRESSIONS = "index", "value", "lower", "upper", "condition", "row", "selector"


def _without_one(items):
    return [(*items[:k], *items[k + 1 :]) for k in range(len(items))]


def _with_one_changed(items, simpler):
    for k, item in enumerate(items):
        for other in simpler(item):
            yield (*items[:k], other, *items[k + 1 :])


def _simpler_text(text):
    """With a part replaced by one of its operands, or an index by 0."""
    whole = f"_[{text}]"
    for part in list(ast.walk(ast.parse(whole, mode="eval").body.slice)):
        match part:
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case ast.Call(_, arguments):
                operands = arguments
            case ast.Subscript():
                operands = [ast.Constant(0), ast.Name("s")]
            case _:
                continue
        for operand in operands:
            middle = ast.unparse(operand)
            middle = f"({middle})" if isinstance(operand, ast.BinOp | ast.Compare) else middle
            yield whole[2 : part.col_offset] + middle + whole[part.end_col_offset : -1]


def _with_simpler_text(statement):
    if isinstance(statement, Assign):
        for values in _with_one_changed(statement.values, _simpler_text):
            yield Assign(statement.names, values)
    for field in _EXPRESSIONS if isinstance(statement, Update) else _EXPRESSIONS[1:]:
        for text in _simpler_text(getattr(statement, field, "0")):
            yield attrs.evolve(statement, **{field: text})


def _with_fewer_statements(block):
    yield from _without_one(block)
    for k, statement in enumerate(block):
        others = getattr(statement, "arms", None) or [getattr(statement, "body", ())]
        if isinstance(statement, While):
            others.append([For(statement.index, statement.lower, statement.upper, statement.body)])
        yield from ((*block[:k], *other, *block[k + 1 :]) for other in others if other)


def _at_any_depth(block, simpler):
    """`simpler` gives the variants of one block."""

    def inside(statement):
        match statement:
            case Branch(arms=arms):
                variants = _with_one_changed(arms, lambda arm: _at_any_depth(arm, simpler))
                yield from (attrs.evolve(statement, arms=x) for x in variants)
            case For(body=body) | While(body=body) | Scan(body=body):
                yield from (attrs.evolve(statement, body=x) for x in _at_any_depth(body, simpler))

    yield from simpler(block)
    yield from _with_one_changed(block, inside)


def _simpler_cases(case):
    """Those that take the most away come first."""
    plainer = {"function": [], "grad": ["function"]}.get(case.transform, ["function", "grad"])
    yield from (attrs.evolve(case, transform=x) for x in plainer)
    for field in ("extras", "inner_lanes", "outer_lanes"):
        yield from [attrs.evolve(case, **{field: ()})] if getattr(case, field) else []
    for block in _at_any_depth(case.block, _with_fewer_statements):
        yield attrs.evolve(case, block=block)
    for field in ("sizes", "results", "sources", "inner_lanes", "outer_lanes"):
        items = getattr(case, field)
        if len(items) > 1:
            kept = [(x,) for x in items] + (_without_one(items) if len(items) > 2 else [])
            yield from (attrs.evolve(case, **{field: x}) for x in kept)
    for block in _at_any_depth(case.block, lambda x: _with_one_changed(x, _with_simpler_text)):
        yield attrs.evolve(case, block=block)


def shrunk(case, fails):
    """A case that still `fails`, and of which no simpler one does."""
    start, is_done = 0, False
    while not is_done:
        # Those before the last that failed are tried again only when the rest have run out.
        simpler = list(enumerate(_simpler_cases(case)))
        found = next((x for x in simpler[start:] + simpler[:start] if fails(x[1])), None)
        is_done = found is None
        start, case = found or (0, case)
    return case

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


def _simpler_statements(statement):
    match statement:
        case Assign(names, values):
            yield from (Assign(names, x) for x in _with_one_changed(values, _simpler_text))
        case Branch(arms=arms):
            for other in _with_one_changed(arms, _simpler_blocks):
                yield attrs.evolve(statement, arms=other)
        case For(body=body) | While(body=body) | Scan(body=body):
            yield from (attrs.evolve(statement, body=x) for x in _simpler_blocks(body))
    if isinstance(statement, While):
        yield For(statement.index, statement.lower, statement.upper, statement.body)
    for field in _EXPRESSIONS if isinstance(statement, Update) else _EXPRESSIONS[1:]:
        for text in _simpler_text(getattr(statement, field, "0")):
            yield attrs.evolve(statement, **{field: text})


def _simpler_blocks(block):
    yield from _without_one(block)
    for k, statement in enumerate(block):
        for inner in getattr(statement, "arms", None) or [getattr(statement, "body", ())]:
            if inner:
                yield (*block[:k], *inner, *block[k + 1 :])
    yield from _with_one_changed(block, _simpler_statements)


def _simpler_cases(case):
    for transform in {"function": [], "grad": ["function"]}.get(case.transform, ["function", "grad"]):
        yield attrs.evolve(case, transform=transform)
    for field in ("extras", "inner_lanes", "outer_lanes"):
        yield from [attrs.evolve(case, **{field: ()})] if getattr(case, field) else []
    if len(case.sizes) > 1:
        yield from (attrs.evolve(case, sizes=(sizes,)) for sizes in case.sizes)
    yield from (attrs.evolve(case, block=x) for x in _simpler_blocks(case.block))
    for field in ("results", "sources", "inner_lanes", "outer_lanes"):
        kept = [x for x in _without_one(getattr(case, field)) if x]
        yield from (attrs.evolve(case, **{field: x}) for x in kept)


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

"""The table of formulas that lose all their digits or overflow, and the forms that replace them.

`compiler/simplify.py` applies it from the leaves up, so a pattern sees what its operands have
become: `log(1 - 1 / (1 + exp(x)))` takes three rows. The first row that matches is used.

A new rewrite is one row here, and one in docs/numerics.md. To keep a formula of gorg's own as it is
written, put a unary plus on its inner node, as a user would.

No row is used on what is known to be complex. While a dtype is unknown, a replacement must be right
for each that it may be, and must not narrow it: see `deferred.py`.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from gorg.graph.node import Application, Node
from gorg.ops.elementwise.table import call
from gorg.ops.reductions.reduce import Reduce, logsumexp
from gorg.ops.reductions.softmax import LogSoftmax, Softmax
from gorg.ops.rewrites.deferred import stable
from gorg.ops.rewrites.patterns import Match, Matcher, Pattern, any_op, row, row_name
from gorg.ops.shapes.layout import Rearrange
from gorg.types import dtypes
from gorg.types.variables import members


@attrs.frozen
class Rule:
    pattern: Pattern
    replacement: Callable[..., Node]
    """It takes what the pattern names, and has the same type as what was matched."""
    when: Callable[[Application], bool] | None = None
    avoids_rounding: bool = False
    """Whether it is for the rounding of the inner node, which a formula may count on: see
    `compensation.py`. Nothing counts on an overflow."""

    def __attrs_post_init__(self) -> None:
        if self.pattern.op is None or self.pattern.is_named:  # Rules are looked up by their root.
            raise ValueError("the root of a rule's pattern must be an elementwise op")


def _numerator_is_literal(division: Application) -> bool:
    """A 1 that the user holds as a node may be differentiated by, even after a derivative by `x`.

    That derivative is in terms of the quotient, and is right only while the numerator is 1.
    """
    return division.inputs[0]._origin.is_at(division.outputs[0]._origin)


x = Pattern("x")
exp = row("exp")
log = row("log")
log1p = row("log1p")
sigmoid = row("sigmoid")
softmax = any_op("softmax", lambda op: type(op) is Softmax)  # A masked one has no logarithm.
total = any_op("total", lambda op: isinstance(op, Reduce) and op.kind == "sum")
keepdims = any_op("keepdims", lambda op: isinstance(op, Rearrange))

# `0 - y` is +0 where `-y` would be -0, as the formula that it replaces is.
# fmt: off
RULES = (
    Rule(log(1 + exp(x)),    lambda x: stable("softplus", x), avoids_rounding=True),
    Rule(log(1 + x),         lambda x: stable("log1p", x), avoids_rounding=True),
    Rule(log(1 - x),         lambda x: stable("log1m", x), avoids_rounding=True),
    Rule(exp(x) - 1,         lambda x: call("expm1", x), avoids_rounding=True),
    Rule(1 - exp(x),         lambda x: 0 - call("expm1", x), avoids_rounding=True),
    Rule(log1p(exp(x)),      lambda x: stable("softplus", x)),
    Rule(1 / (1 + exp(x)),   lambda x: stable("sigmoid", -x)),
    Rule(1 - sigmoid(x),     lambda x: stable("sigmoid", -x)),
    Rule(log(sigmoid(x)),    lambda x: 0 - stable("softplus", -x)),
    Rule(log(softmax(x)),    lambda x, softmax: LogSoftmax(softmax.axis)(x)),
    Rule(log(total(exp(x))), lambda x, total: logsumexp(x, total.axes)),
    Rule(log(keepdims(total(exp(x)))),
                             lambda x, total, keepdims: keepdims(logsumexp(x, total.axes))),
    # This has the same value, and a derivative that needs no division.
    Rule(1 / x,              lambda x: call("reciprocal", x), when=_numerator_is_literal),
)
# fmt: on

_BY_ROOT: dict[str | None, list[Rule]] = {}
for _rule in RULES:
    _BY_ROOT.setdefault(_rule.pattern.name, []).append(_rule)


def lookup(application: Application, matcher: Matcher) -> tuple[Rule, Match] | None:
    """The first rule that applies. The root of each pattern is an elementwise op."""
    rules = _BY_ROOT.get(row_name(application.op), ())
    if rules and members(application.outputs[0].dtype) <= dtypes.COMPLEX:
        return None
    for rule in rules:
        match = matcher.match(rule.pattern, application)
        if match is not None and (rule.when is None or rule.when(application)):
            return rule, match
    return None

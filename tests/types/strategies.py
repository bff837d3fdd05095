"""Random size expressions, as trees that can be evaluated on ints and on sizes alike."""

import operator

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from gorg.types import sizes

NAMES = ("n", "m", "k")
SYMBOLS = {name: sizes.Symbol(name) for name in NAMES}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def expressions(names=NAMES, leaves=7):
    def compound(parts):
        # A symbolic divisor is taken to be positive, so these are.
        divisors = st.sampled_from([2, 2, 3, 4, 6, -2, -3]) | st.sampled_from(
            [("+", "n", 1), ("+", ("+", "m", "k"), 1), ("+", ("*", 2, "k"), 2)]
        )
        return st.one_of(
            st.tuples(st.sampled_from(["+", "+", "-", "*", "min", "max"]), parts, parts),
            st.tuples(st.sampled_from(["//", "//", "%"]), parts, divisors),
        )

    return st.recursive(st.sampled_from(names) | st.integers(-3, 7), compound, max_leaves=leaves)


_SHARED = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}
_ON_INTS = {**_SHARED, "//": operator.floordiv, "min": min, "max": max}
_ON_SIZES = {**_SHARED, "//": sizes.floor_divide, "min": sizes.minimum, "max": sizes.maximum}


def _fold(tree, values, operators):
    if isinstance(tree, tuple):
        return operators[tree[0]](*(_fold(part, values, operators) for part in tree[1:]))
    return values.get(tree, tree)


def as_int(tree, values):
    return _fold(tree, values, _ON_INTS)


def as_size(tree, atoms=SYMBOLS):
    return _fold(tree, {name: atom.size for name, atom in atoms.items()}, _ON_SIZES)


def as_text(tree):
    if not isinstance(tree, tuple):
        return f"({tree})"
    name, left, right = tree[0], as_text(tree[1]), as_text(tree[2])
    return f"{name}({left}, {right})" if name.isalpha() else f"({left} {name} {right})"

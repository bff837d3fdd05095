import pytest

import gorg
from gorg.ops.rewrites.patterns import Matcher
from gorg.ops.rewrites.table import Rule, exp, total, x


def matched(pattern, node):
    match = Matcher(lambda node: node._application).match(pattern, node._application)
    return match and match.named


def test_a_variable_that_is_used_twice_matches_one_node():
    a, b = gorg.input("a", "f64[]"), gorg.input("b", "f64[]")
    assert matched(x * exp(x), gorg.exp(a) * a)["x"] is a
    assert matched(x * exp(x), gorg.exp(a) * b) is None


def test_a_pattern_is_written_as_its_formula():
    a = gorg.input("a", "f64[]")
    assert matched(-x / (x + 1), -a / (1 + a))["x"] is a
    assert matched(-x / (x + 1), -a / (2 + a)) is None


@pytest.mark.parametrize("pattern", [total(exp(x)), x])
def test_a_rule_that_could_never_apply_is_refused(pattern):
    with pytest.raises(ValueError, match="elementwise"):
        Rule(pattern, lambda x: x)

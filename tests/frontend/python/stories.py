"""A story takes `jit`, calls and changes things, and returns what it saw."""

import functools

import numpy as np

import gorg
from tests.frontend.python.support import assert_same

X = np.arange(3.0)

jitted = functools.partial(gorg.jit, backend="numpy")


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def plain(f):
    return f


def around(g, change, *args):
    """The results of `g(X)` before and after `change(*args)`."""
    before = g(X)
    change(*args)
    return before, g(X)


def as_without_jit(story):
    """A test that the story returns and prints the same with `jit` as without."""

    def test(capsys):
        expected = story(plain), capsys.readouterr().out
        actual = story(jitted), capsys.readouterr().out
        assert_same(actual, expected)

    return test

"""Ways for a test to choose what the Python front end sees."""

import functools
import itertools
import linecache

from gorg.support import behalf

_NUMBERS = itertools.count()


def unhooked(function):
    """`function`, taken for one of gorg's own: it runs as it is, once for each trace.

    So what it reads is not guarded, and what it changes is neither refused, undone nor replayed.
    That lets a test watch a trace, or build a graph from inside one.
    """
    return functools.partial(behalf.call, function)


def with_source(text, names):
    """`eval`, but a function that it makes has source, as one in a notebook's cell does."""
    file = f"cell{next(_NUMBERS)}.py"
    linecache.cache[file] = (0, None, [f"found = {text}\n"], file)
    names = {**names, "__name__": "cell"}
    exec(compile(f"found = {text}\n", file, "exec"), names)
    return names["found"]

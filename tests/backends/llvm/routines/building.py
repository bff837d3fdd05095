import gorg
from tests.random_graphs.guards import guarded


def compiled(function, *types):
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    return gorg.compile(inputs, function(*inputs))


def between_guards(function, *types):
    """Each call is made again with every buffer against an unreadable page, and must agree."""
    with guarded():
        return compiled(function, *types)

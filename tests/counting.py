"""A measure of Python's work that is the same on a busy machine."""

import cProfile


def calls_of(function, *arguments):
    """How many functions run when this one is called."""
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())

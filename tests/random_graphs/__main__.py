"""A long hunt. Graphs run in a child process, since an overrun ends it."""

import argparse
import faulthandler
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial

from tests.random_graphs import loops
from tests.random_graphs.checking import check

_PATIENCE_SECONDS = 120


def _problem(function, *arguments):
    """What kind it is, and a report of it."""
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        function(*arguments)
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        return (type(error).__name__, last.filename, last.lineno), traceback.format_exc(limit=-4)
    return None, ""


class Child:
    """It is replaced when it dies."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1)

    def problem(self, *call):
        try:
            return self.pool.submit(_problem, *call).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            return "death", "the process died"


def _loop_problem(child, seed, given):
    case = loops.copies.drawn(seed) if given.copies else loops.Case.drawn(seed)
    test = loops.copies.check if given.copies else partial(loops.check, backend=given.backend)
    kind, report = child.problem(test, case)
    if kind and given.shrink:
        case = loops.shrunk(case, lambda simpler: child.problem(test, simpler)[0] == kind)
        report = f"{child.problem(test, case)[1]}\n{case}"
    return kind, report


def hunt(given):
    failed, child = [], Child()
    for seed in range(given.first, given.first + given.count):
        if given.loops or given.copies:
            kind, report = _loop_problem(child, seed, given)
        else:
            kind, report = child.problem(check, seed, given.backend, given.length)
        if kind:
            failed.append(seed)
            print(f"seed {seed}: {report}", flush=True)
    child.pool.shutdown()
    print(f"{len(failed)} of {given.count} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.random_graphs")
    parser.add_argument("backend", choices=["llvm", "opencl"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--length", type=int, help="keep only this many moves, to shrink a failure")
    parser.add_argument("--loops", action="store_true", help="draw loop nests that work in place")
    parser.add_argument("--copies", action="store_true", help="look for copies in such loops")
    parser.add_argument("--shrink", action="store_true", help="cut down each nest that fails")
    with tempfile.TemporaryDirectory() as os.environ["GORG_CACHE_DIR"]:
        sys.exit(hunt(parser.parse_args()))

"""A long hunt. Programs run in a child process, since a fault may end it or loop for ever."""

import argparse
import collections
import faulthandler
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.random_programs.checking import Outcome, check
from tests.random_programs.drawing import drawn
from tests.random_programs.programs import shrunk

_PATIENCE_SECONDS = 60


def _watched(program, backend):
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        return check(program, backend)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Child:
    """It is replaced when it dies."""

    def __init__(self, backend):
        self.backend = backend
        self.pool = ProcessPoolExecutor(1)

    def check(self, program):
        try:
            return self.pool.submit(_watched, program, self.backend).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            return Outcome("wrong", "the process died")

    def shrunk(self, program, outcome):
        return shrunk(program, lambda simpler: self.check(simpler) == outcome)


def hunt(given):
    child = Child(given.backend)
    seeds = collections.defaultdict(list)
    for seed in range(given.first, given.first + given.count):
        program = drawn(seed)
        outcome = child.check(program)
        seeds[outcome].append(seed)
        shrinks = given.shrink and outcome.reason and len(seeds[outcome]) == 1
        if shrinks:
            program = child.shrunk(program, outcome)
            outcome = child.check(program)
        if outcome.kind == "wrong" or shrinks or given.show:
            print(f"# seed {seed}: {outcome.kind} {outcome.reason}", flush=True)
        if shrinks or given.show:
            print(f"{program.script(given.backend)}\n{outcome.detail}\n", flush=True)
    child.pool.shutdown()
    counts = collections.Counter()
    for outcome, found in sorted(seeds.items(), key=lambda pair: (pair[0].kind, -len(pair[1]))):
        counts[outcome.kind] += len(found)
        if outcome.reason:
            print(f"{len(found):6} {outcome.kind}, as seed {found[0]}: {outcome.reason}")
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("agreed", "refused", "wrong", "skipped")))
    return counts["wrong"] > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs")
    parser.add_argument("backend", choices=["numpy", "llvm", "opencl"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--shrink", action="store_true", help="cut down the first of each failure")
    parser.add_argument("--show", action="store_true", help="print each program and its outcome")
    with tempfile.TemporaryDirectory() as os.environ["GORG_CACHE_DIR"]:
        sys.exit(hunt(parser.parse_args()))

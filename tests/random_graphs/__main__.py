"""A long hunt. Graphs run in a child process, since an overrun ends it."""

import argparse
import faulthandler
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.random_graphs.checking import check

_PATIENCE_SECONDS = 120


def _problem(*arguments):
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        return check(*arguments)
    except Exception:
        return traceback.format_exc(limit=-4)


def hunt(backend, seeds, length):
    failed, child = [], ProcessPoolExecutor(1)
    for seed in seeds:
        try:
            problem = child.submit(_problem, seed, backend, length).result()
        except BrokenProcessPool:
            problem, child = "the process died", ProcessPoolExecutor(1)
        if problem:
            failed.append(seed)
            print(f"seed {seed}: {problem}", flush=True)
    child.shutdown()
    print(f"{len(failed)} of {len(seeds)} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.random_graphs")
    parser.add_argument("backend", choices=["llvm", "opencl"])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--length", type=int, help="keep only this many moves, to shrink a failure")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["GORG_CACHE_DIR"]:
        sys.exit(hunt(given.backend, range(given.first, given.first + given.count), given.length))

"""Run ONNX's own node tests through `gorg.onnx.backend`, and count how they end.

    python -m tests.onnx.node_cases [--backend numpy] [--match conv] [--why]

A case is refused if gorg raises one of its own errors. Anything else but a pass is wrong.
"""

import argparse
import multiprocessing
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import gorg
import gorg.onnx


def all_cases():
    with warnings.catch_warnings(action="ignore"):  # ONNX's cases overflow on purpose.
        return load_model_tests(kind="node")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(found, expected, case):
    """Stricter than ONNX's runner, which gives integers the tolerance too."""
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, case.rtol, case.atol, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def outcome(case, backend):
    try:
        prepared = gorg.onnx.backend.prepare(case.model, backend=backend)
        for inputs, outputs in case.data_sets:
            results = prepared.run([as_array(x) for x in inputs])
            for found, expected in zip(results, outputs, strict=True):
                compare(found, as_array(expected), case)
    except gorg.GorgError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""


def outcomes(cases, backend="llvm"):
    """How each case ends and why, by its name."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        found = pool.map(partial(outcome, backend=backend), cases, chunksize=16)
        return dict(zip((case.name for case in cases), found, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--match", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--why", action="store_true", help="also print each refusal")
    options = parser.parse_args()
    found = outcomes([x for x in all_cases() if re.search(options.match, x.name)], options.backend)
    for name, (end, reason) in found.items():
        if end == "wrong" or (options.why and end == "refused"):
            print(f"{end}: {name}: {' '.join(reason.split())}")
    count = Counter(end for end, _ in found.values())
    ends = ", ".join(f"{count[end]} {end}" for end in ("passed", "refused", "wrong"))
    print(f"onnx {onnx.__version__}, {len(found)} cases: {ends}")
    return 1 if count["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())

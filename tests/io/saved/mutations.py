"""Loading and calling files that were changed at random, with the checksum made right again.

`python -m tests.io.saved.mutations FOLDER BACKEND FIRST_SEED COUNT` prints each seed before
it tries it, so the last line names a crash or a hang.
"""

import contextlib
import copy
import io
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import gorg
from gorg import nn
from gorg.io import tensor_files
from gorg.ops.catalogue import OPS

ODD = [None, True, -1, 0, 1, 2, 65, 10**9, 2**63, -(2**70), 0.5, "", "n", "f64[]", [], {}, [[]]]
ODD += ["f32[n]", "i64[n]", "f64[n + 1]", "f64[_]", "a[n]", "f64[4611686018427387904]", "{x}\0"]

# No while loop, since one that is changed may rightly run for ever.
PROGRAMS = [
    lambda x, k: (x[k, k] + x.at[k].add(1).sum() + gorg.dynamic_slice(x, [k[0], 1], [1, 2])).sum(),
    lambda x, k: gorg.scan(lambda s, row: (s * row + x[0], s[k]), x[1], x)[1].sum(),
    lambda x, k: gorg.cond(k[0] > 0, lambda: x[1:].T @ x[1:], lambda: x.T @ x).max(),
    lambda x, k: gorg.top_k(x, 2).values.sum() + gorg.linalg.solve(x[:2, :2], x[:2]).sum(),
    lambda x, k: nn.max_pool1d(nn.conv1d(x[:, None], np.ones((2, 1, 2)), padding=1), 2).sum(),
    lambda x, k: (gorg.pad(gorg.roll(x, 1, 0), 1, "edge")[::2] * np.arange(5.0)).cumsum(0).sum(),
    lambda x, k: gorg.einsum("ij,j->", gorg.debug_print("{}", x), gorg.variable(np.ones(3))),
]
ARGUMENTS = np.random.default_rng(0).random((4, 3)), np.array([1, 2])


def originals(path):
    x, k = gorg.input("x", "f64[n, 3]"), gorg.input("k", "i64[2]")
    for program in PROGRAMS:
        y = program(x, k)
        gorg.save(gorg.compile([x, k], {"y": y, "dx": gorg.gradients(y, x)}, backend="numpy"), path)
        yield tensor_files.read(path)


def places(document):
    found, pending = [], [document]
    for part in (part for part in pending if isinstance(part, dict | list)):
        for key in part if isinstance(part, dict) else range(len(part)):
            found.append((part, key))
            pending.append(part[key])
    return found


def mutate(rng, arrays, document):
    every = places(document)
    # Most of a document is origins and types. Operands and parameters decide what is read.
    vital = [x for part, key in every if key in ("of", "with") for x in places(part[key])]
    part, key = rng.choice(rng.choice([every, vital, vital]))
    value, name = part[key], rng.choice(sorted(arrays))
    match rng.randrange(10):
        case 0:
            del part[key]
        case 1:
            part[key] = copy.deepcopy(rng.choice(ODD))
        case 2:
            others = [x[k] for x, k in every if k == key and type(x[k]) is type(value)]
            part[key] = copy.deepcopy(rng.choice(others))
        case 3:
            array = arrays[name]
            arrays[name] = rng.choice([array.ravel()[1:], np.asarray(array + 10**9), array.T[None]])
        case _ if type(value) is int:
            part[key] += rng.choice([-3, -2, -1, -1, 1, 1, 2, 1000])
        case _ if type(value) is bool:
            part[key] = not value
        case _ if key == "op":
            part[key] = rng.choice(sorted(OPS.by_name))
        case _ if isinstance(value, list) and value:
            value.insert(rng.randrange(len(value)), copy.deepcopy(rng.choice(value)))
        case _:
            part[key] = copy.deepcopy(rng.choice(ODD))


def outcome(path, backend):
    try:
        loaded = gorg.load(path, backend=backend)
    except gorg.FormatError:
        return "refused"
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            loaded(*ARGUMENTS)
    except gorg.GorgError:
        return "raised"
    return "ran"


def main(folder, backend, first, count):
    path, outcomes = Path(folder) / "mutant.safetensors", Counter()
    files = list(originals(path))
    for seed in range(int(first), int(first) + int(count)):
        print(seed, flush=True)
        rng = random.Random(seed)
        arrays, contents = copy.deepcopy(rng.choice(files))
        for _ in range(rng.choice([1, 1, 2])):
            mutate(rng, arrays, contents["graph"])
        tensor_files.write(path, arrays, contents)
        outcomes[outcome(path, backend)] += 1
    print(*(outcomes[name] for name in ("refused", "raised", "ran")))


if __name__ == "__main__":
    main(*sys.argv[1:])

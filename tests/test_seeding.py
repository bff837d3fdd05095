"""Unseeded processes draw different numbers, and seeded ones the same."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json, os, sys
import numpy as np
import gorg

own, seeded = gorg.random.Generator(), gorg.random.Generator(5)
if sys.argv[1:]:
    gorg.random.seed(5)
masked = gorg.random.default_generator.uniform()
step = gorg.compile([], [own.uniform(), masked, seeded.uniform()])

def report():
    weight = gorg.nn.Linear(1, 1, dtype=gorg.float64).weight.value.item()
    print(json.dumps([*step(), weight]), flush=True)

for _ in range(2):
    if not (child := os.fork()):
        report()
        os._exit(0)
    os.waitpid(child, 0)
report()
"""


@pytest.mark.parametrize(("arguments", "counts"), [([], [6, 6, 1, 6]), (["seed"], [6, 1, 1, 1])])
def test_processes_and_their_forks(arguments, counts, tmp_path):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    environment = os.environ | {"GORG_CACHE_DIR": str(tmp_path)}
    lines, cached = [], []
    for _ in range(2):
        lines += subprocess.check_output(command, env=environment, timeout=120).splitlines()
        cached.append(set(tmp_path.rglob("*")))
    assert [len(set(column)) for column in zip(*map(json.loads, lines), strict=True)] == counts
    assert cached[0]
    assert cached[1] == cached[0]

"""Exported code, linked with GCC and run with no Python."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import attrs
import numpy as np
import pytest

import gorg
from gorg.backends.llvm import target
from gorg.backends.llvm.standalone import Status

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
RNG = np.random.default_rng(0)

# Four threads each run the model many times on the inputs in a file, and print their results.
DRIVER = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

enum { THREADS = 4, WIDTH = 19 };
static int64_t steps, rows;
static float *xs;

static void *work(void *results) {
    size_t bytes;
    float *out = results;
    if (model_workspace_size(steps, rows, &bytes)) exit(2);
    char *workspace = aligned_alloc(GORG_WORKSPACE_ALIGNMENT, bytes + 64);
    memset(workspace, 0xff, bytes + 64);
    for (int turn = 0; turn < 5; turn++)
        if (model_run(steps, rows, xs, out, out + 1, workspace, bytes)) exit(3);
    for (int k = 0; k < 64; k++)
        if (workspace[bytes + k] != (char)0xff) exit(4);
    return NULL;
}

int main(int count, char **words) {
    if (count != 3) return 1;
    steps = atoi(words[1]), rows = atoi(words[2]);
    size_t length = steps * rows * WIDTH;
    xs = length ? malloc(length * 4) : NULL;
    if (length && fread(xs, 4, length, stdin) != length) return 1;
    pthread_t threads[THREADS];
    float *results = malloc(THREADS * (length + 1) * 4);
    for (int k = 0; k < THREADS; k++)
        pthread_create(&threads[k], NULL, work, results + k * (length + 1));
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL);
    fwrite(results, 4, THREADS * (length + 1), stdout);
}
"""
# The last is large enough for shared kernels, and for a loop to poll.
SIZES = [(0, 3), (2, 0), (1, 1), (5, 7), (30, 700)]


def run(folder, *command, given=None):
    result = subprocess.run(command, cwd=folder, input=given, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def symbols(path, option):
    return {line.split()[-1] for line in run(".", "nm", option, path).decode().splitlines()}


@pytest.fixture(scope="module")
def model():
    """A recurrent network's loss and its gradient, with a variable and a constant."""
    w = gorg.variable(RNG.normal(scale=0.2, size=(19, 19)).astype(np.float32))
    bias = RNG.normal(size=19).astype(np.float32)
    xs = gorg.input("xs", "f32[steps, rows, 19]")
    start = gorg.zeros(xs.shape[1:], dtype=gorg.float32)
    _, states = gorg.scan(lambda h, x: (gorg.tanh(h @ w + x + bias),) * 2, start, xs)
    loss = gorg.sum(gorg.logsumexp(states, axis=-1))
    return gorg.compile([xs], (loss, gorg.gradients(loss, xs)))


def driven(model, folder, cpu=None, compiler=("gcc",), emulator=()):
    """At each size, what each thread gives, and what Python does."""
    gorg.export_c(model, folder, "model", cpu=cpu)
    (folder / "main.c").write_text(DRIVER)
    run(folder, *compiler, *STRICT, "main.c", "model.o", "-lm", "-pthread", "-o", "main")
    for steps, rows in SIZES[: -1 if emulator else None]:
        xs = RNG.normal(size=(steps, rows, 19)).astype(np.float32)
        printed = run(folder, *emulator, "./main", str(steps), str(rows), given=xs.tobytes())
        wanted = np.append(*model(xs))
        yield np.frombuffer(printed, np.float32).reshape(4, -1), np.tile(wanted, (4, 1))


def test_c_gets_pythons_bits_at_several_sizes_from_several_threads(model, tmp_path):
    for found, wanted in driven(model, tmp_path):
        np.testing.assert_array_equal(found, wanted)


def test_code_for_the_oldest_cpu_agrees(model, tmp_path):
    oldest = "x86-64" if target.host().is_x86 else "cortex-a53"
    for found, wanted in driven(model, tmp_path, oldest):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_code_for_aarch64_agrees_under_qemu(model, tmp_path):
    compiler, emulator = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"needs {compiler} and {emulator}")
    for found, wanted in driven(model, tmp_path, "cortex-a53", (compiler, "-static"), [emulator]):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("cpu", "machine"), [("x86-64", 62), ("znver4", 62), ("apple-m1", 183)])
def test_it_defines_two_symbols_and_needs_only_maths(cpu, machine, tmp_path):
    x = gorg.input("x", "f64[n, n]")
    whole = gorg.astype(x, gorg.uint64) // 7
    parts = [gorg.sin(x) ** x, x % 3, gorg.round(x), whole, gorg.sort(x), gorg.exp(x @ x)]
    gorg.export_c(gorg.compile([x], parts, backend="numpy"), tmp_path, "gorg_main", cpu=cpu)
    path = tmp_path / "gorg_main.o"
    assert path.read_bytes()[18] == machine  # The ELF header's e_machine.
    needed = symbols(path, "--undefined-only")
    assert needed <= {"sin", "pow", "fmod", "floor", "trunc", "roundeven", "_GLOBAL_OFFSET_TABLE_"}
    assert symbols(path, "--extern-only") - needed == {"gorg_main_run", "gorg_main_workspace_size"}


class Library:
    """An export as a shared library, which also shows that it is position-independent."""

    def __init__(self, executable, folder):
        gorg.export_c(executable, folder, "f")
        run(folder, "gcc", "-shared", "-Wl,-z,text,-z,defs", "f.o", "-lm", "-o", "f.so")
        self.library = ctypes.CDLL(str(folder / "f.so"))
        self.memory = np.empty(1 << 16, np.uint8)
        self.workspace = self.memory.ctypes.data + -self.memory.ctypes.data % 64

    def size(self, *sizes):
        count = ctypes.c_size_t()
        status = self.library.f_workspace_size(*map(ctypes.c_int64, sizes), ctypes.byref(count))
        return Status(status), count.value

    def run(self, sizes, *arrays, workspace=None, count=1 << 15):
        addresses = [0 if x is None else x.ctypes.data for x in arrays]
        words = [*sizes, *addresses, self.workspace if workspace is None else workspace, count]
        return Status(self.library.f_run(*map(ctypes.c_int64, words)))


def test_bad_sizes(tmp_path):
    x, y = gorg.input("x", "f64[n]"), gorg.input("y", "f64[m]")
    pairs = gorg.sum(gorg.exp(x[2:, None] * y))
    f = Library(gorg.compile([x, y], pairs), tmp_path)
    assert f.size(2, 0)[0] == f.size(2**20, 2**20)[0] == Status.OK
    for sizes in [
        (1, 3),
        (-1, 3),
        (3, -1),
        (-(2**63), 1),
        (2**61, 1),
        (2**63 - 1, 0),
        (2**40,) * 2,
    ]:
        assert f.size(*sizes) == (Status.BAD_SIZES, 0)
        assert f.run(sizes, np.ones(3), np.ones(3), np.ones(())) == Status.BAD_SIZES


def test_sizes_that_must_divide(tmp_path):
    x = gorg.input("x", "i32[n]")
    f = Library(gorg.compile([x], gorg.sum(gorg.reshape(x, (-1, 3)), axis=0)), tmp_path)
    given, sums = np.arange(7, dtype=np.int32), np.zeros(3, gorg.sum(x).dtype)
    assert [f.run([n], given, sums) for n in (7, 6)] == [Status.BAD_SIZES, Status.OK]
    assert sums.tolist() == [3, 5, 7]


def test_bad_memory_and_bad_data(tmp_path):
    x, at = gorg.input("x", "f64[n]"), gorg.input("at", "i64[k]")
    f = Library(gorg.compile([x, at], gorg.log(x[at]), watch=True, backend="numpy"), tmp_path)
    table, good, out = np.array([1.0, -1.0]), np.array([0]), np.ones(1)
    count = f.size(2, 1)[1]
    for wrong in [{"count": count - 1}, {"workspace": f.workspace + 8}, {"workspace": 0}]:
        assert f.run([2, 1], table, good, out, **wrong) == Status.BAD_WORKSPACE
    assert f.run([2, 1], table, good, None) == Status.BAD_POINTER
    assert f.library.f_workspace_size(*map(ctypes.c_int64, (2, 1, 0))) == Status.BAD_POINTER
    assert f.run([2, 1], table, np.array([2]), out) == Status.OUT_OF_BOUNDS
    assert f.run([0, 1], None, good, out) == Status.OUT_OF_BOUNDS
    assert f.run([2, 1], table, np.array([1]), out) == Status.NOT_FINITE
    assert f.run([0, 0], None, None, None) == Status.OK
    assert (f.run([2, 1], table, good, out, count=count), out[0]) == (Status.OK, 0)


def test_matrices_of_several_blocks_need_no_library(tmp_path):
    a = gorg.input("a", "f64[n, n]")
    results = [gorg.linalg.cholesky(a), gorg.linalg.solve(a[::-1], a[0])]
    f = Library(gorg.compile([a], results, backend="numpy"), tmp_path)
    given = np.cov(np.random.default_rng(0).standard_normal((150, 400)))
    factor, x = np.empty((150, 150)), np.empty(150)
    count = f.size(150)[1]
    memory = np.empty(count + 64, np.uint8)
    workspace = memory.ctypes.data + -memory.ctypes.data % 64
    assert f.run([150], given, factor, x, workspace=workspace, count=count) == Status.OK
    np.testing.assert_allclose(factor, np.linalg.cholesky(given), atol=1e-12)
    np.testing.assert_allclose(given[::-1] @ x, given[0], atol=1e-12)


def test_bad_matrices_and_bad_values(tmp_path):
    a, q = gorg.input("a", "f64[2, 2]"), gorg.input("q", "f64[]")
    f = Library(gorg.compile([a, q], np.quantile(np.linalg.inv(a), q), backend="numpy"), tmp_path)
    out = np.zeros(())
    assert f.run([], np.ones((2, 2)), np.array(1.0), out) == Status.BAD_MATRIX
    assert f.run([], np.eye(2), np.array(2.0), out) == Status.BAD_VALUE
    assert (f.run([], np.eye(2) / 4, np.array(1.0), out), out) == (Status.OK, 4)


def test_variables_are_embedded_as_they_are_at_the_export(backend, tmp_path):
    w, out = gorg.variable([1.0, 2.0]), np.zeros(2)
    executable = gorg.compile([], w + gorg.sum(gorg.variable(np.zeros(0))), backend=backend)
    gorg.compile([], [], updates={w: w * 2}, backend=backend)()
    f = Library(executable, tmp_path)
    w.value = [0.0, 0.0]
    assert (f.run([], out), out.tolist()) == (Status.OK, [2, 4])


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11"]], ids=["C", "C++"])
def test_two_exports_with_awkward_names_link_into_one_program(compiler, tmp_path):
    names = ['a"; }\n<b>é */', "class", "twice", "twice", "end\\", "??/"]
    inputs = [gorg.input(name, "u8[t]") for name in names]
    gorg.export_c(gorg.compile(inputs, {names[0]: sum(inputs) > 6}), tmp_path, "first")
    gorg.export_c(gorg.jit(lambda x: 2 * x).executable(np.float32(1)), tmp_path, "exp")
    assert r'a"; }\n<b>é */' in (tmp_path / "first.h").read_text(encoding="utf-8")
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "first.h"
        #include "exp.h"
        #include "first.h"
        static char memory[4096] __attribute__((aligned(GORG_WORKSPACE_ALIGNMENT)));
        int main(void) {
            uint8_t a[2] = {1, 2};
            bool flags[2];
            float x = 4, y;
            if (first_run(2, a, a, a, a, a, a, flags, memory, sizeof memory)) return 1;
            if (exp_run(&x, &y, memory, sizeof memory)) return 1;
            printf("%d %d %g", flags[0], flags[1], y);
        }
    """)
    run(tmp_path, *compiler, *STRICT, "main.c", "first.o", "exp.o", "-lm", "-o", "main")
    assert run(tmp_path, "./main") == b"0 1 8"


@attrs.frozen
class InPython(gorg.Op):
    def type(self):
        return gorg.types.parse("a[..s] -> a[..s]")

    def do(self, x):
        return x


def test_refusals_write_nothing(tmp_path):
    x, w = gorg.input("x", "f64[n]"), gorg.variable(1.0, "w")
    plain = gorg.compile([x], x)
    in_loop = gorg.scan(lambda total, each: (total + InPython()(each), None), 0.0, x)[0]
    cases = [
        (gorg.compile([], w, updates={w: w + 1}), "f", "keeps no state, and this updates .*'w'"),
        (gorg.compile([x], gorg.random.Generator(0).normal(x)), "f", "random numbers"),
        (gorg.compile([x], in_loop), "f", "run in Python: InPython"),
        (gorg.compile([x], gorg.debug_print("{}", x)), "f", "run in Python: debug_print"),
        (gorg.jit(gorg.exp), "f", r"pass f\.executable"),
        *((plain, name, "C identifier") for name in ["", "1f", "a-b", "../f", "é", "f\n", None]),
    ]
    for executable, name, problem in cases:
        with pytest.raises(gorg.GorgError, match=problem):
            gorg.export_c(executable, tmp_path / "new", name)
    with pytest.raises(gorg.DeviceError, match="cortex-a53"):
        gorg.export_c(plain, tmp_path / "new", "f", cpu="z80")
    assert not any(tmp_path.iterdir())


def test_the_manuals_example(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
    section = page.partition("## Export to C")[2].partition("\n## ")[0]
    python, c, console = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(python, {})
    Path("main.c").write_text(c)
    command, printed = console.removeprefix("$ ").split("\n", 1)
    assert run(tmp_path, "sh", "-c", command).decode() == printed

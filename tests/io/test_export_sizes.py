"""Exported code whose sizes are known only while it runs, in a C program that counts its memory."""

import subprocess

import attrs
import numpy as np
import pytest

import gorg
from gorg.backends.llvm.backend import LlvmBackend
from gorg.backends.llvm.standalone import Status
from gorg.types.local_sizes import is_local
from tests.io.test_export import STRICT, run, symbols

# It reads `x` and prints the status, the blocks left after the call, whether an allocation was
# refused, and each result. With --wrap, the object's allocations come through here.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "f.h"

void *__real_realloc(void *, size_t);
void __real_free(void *);
static long live, granted;
static int refused;

void *__wrap_realloc(void *old, size_t bytes) {
    if (granted-- <= 0 || bytes > (size_t)1 << 32) return refused = 1, NULL;
    live += !old;
    return __real_realloc(old, bytes);
}
void *__wrap_malloc(size_t bytes) { return __wrap_realloc(NULL, bytes); }
void __wrap_free(void *block) { live -= !!block, __real_free(block); }

static void show(const double *values, const int64_t *shape, int rank) {
    int64_t count = 1;
    for (int k = 0; k < rank; k++) count *= shape[k], printf("%ld ", (long)shape[k]);
    printf(":");
    for (int64_t k = 0; k < count; k++) printf(" %.17g", values[k]);
    printf("\n");
}

int main(int count, char **words) {
    static double x[4096];
    int64_t n = fread(x, 8, 4096, stdin);
    size_t bytes;
    if (count != 2 || f_workspace_size(n, &bytes)) return 1;
    granted = atol(words[1]);
    void *workspace = aligned_alloc(GORG_WORKSPACE_ALIGNMENT, bytes);
    memset(workspace, 0xff, bytes);
    DECLARATIONS
    int status = f_run(n, x, ARGUMENTS, workspace, bytes);
    __real_free(workspace);
    printf("%d %ld %d\n", status, live, refused);
    if (status) return !(UNTOUCHED);
    SHOWN
    return live != 0;
}
"""
PLENTY = 10**6


@pytest.fixture(scope="module")
def sanitizer(tmp_path_factory):
    """The options for AddressSanitizer, if programs that have it run here."""
    folder = tmp_path_factory.mktemp("sanitizer")
    (folder / "main.c").write_text("int main(void) { return 0; }")
    command = "gcc -fsanitize=address main.c && ./a.out"
    found = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, check=False)
    return [] if found.returncode else ["-fsanitize=address"]


class Program:
    """Of a function from `f64[n]` to a list of f64 arrays, each a scalar, like `x` or from data."""

    def __init__(self, f, folder, options):
        x = gorg.input("x", "f64[n]")
        outputs = f(x)
        self.executable = gorg.compile([x], outputs)
        self.folder = folder
        self.handed = [is_local(*y.type.shape.sizes) for y in outputs]
        gorg.export_c(self.executable, folder, "f")
        parts = {"DECLARATIONS": "", "ARGUMENTS": [], "UNTOUCHED": "1", "SHOWN": ""}
        for k, (y, is_handed) in enumerate(zip(outputs, self.handed, strict=True)):
            if is_handed:
                parts["DECLARATIONS"] += f"double *y{k} = x; int64_t s{k}[{y.ndim}] = {{-7}};"
                parts["ARGUMENTS"].append(f"&y{k}, s{k}")
                parts["UNTOUCHED"] += f" && y{k} == x && s{k}[0] == -7"
                parts["SHOWN"] += f"show(y{k}, s{k}, {y.ndim}); free(y{k});"
            else:
                parts["DECLARATIONS"] += f"static double y{k}[4096];"
                parts["ARGUMENTS"].append(f"y{k}")
                parts["SHOWN"] += f"show(y{k}, &n, {y.ndim});"
        text = DRIVER.replace("ARGUMENTS", ", ".join(parts.pop("ARGUMENTS")))
        for name, part in parts.items():
            text = text.replace(name, part)
        (folder / "main.c").write_text(text)
        wraps = "-Wl,--wrap=malloc,--wrap=realloc,--wrap=free"
        run(folder, "gcc", *STRICT, *options, wraps, "main.c", "f.o", "-lm", "-o", "main")

    def __call__(self, x, granted=PLENTY):
        """The status, the results, and whether memory was refused. Nothing else is left held."""
        printed = run(self.folder, "./main", str(granted), given=np.asarray(x, float).tobytes())
        head, *lines = printed.decode().splitlines()
        status, live, refused = map(int, head.split())
        assert live == (0 if status else sum(self.handed))
        parts = (line.split(":") for line in lines)
        results = [np.array(b.split(), float).reshape([*map(int, a.split())]) for a, b in parts]
        return Status(status), results, bool(refused)


def selections(x):
    kept = x[x > 0]
    return [
        kept,
        kept,
        kept.sum(),
        kept[:, None] * x,
        np.unique(x.round()),
        gorg.zeros((kept.size, 0)),
    ]


def triangular(x):
    def row(i, y):
        return y.at[i].set(x[i] - gorg.sum(gorg.sort(gorg.sin(y[:i])) * x[:i]) / 9)

    y = gorg.fori_loop(0, x.shape[0], row, gorg.zeros_like(x))
    return [y, gorg.gradients(gorg.sum(y * y), x)]


def swapping(x):
    def swapped(start):
        def turn(i, pair):
            return gorg.cumulative_sum(pair[1]) / 9 + pair[0][::-1], pair[0]

        return gorg.fori_loop(0, 5, turn, (start, -start))

    return [*swapped(x), *swapped(x[x > 0])]


def until_small(x):
    y = gorg.while_loop(lambda y: gorg.sum(y * y) > 1e-3, lambda y: 0.9 * gorg.sin(y), x)
    return [y, gorg.gradients(gorg.sum(y), x)]


def chosen(x):
    return [gorg.cond(x.sum() > 0, lambda: x[x > 0], lambda: gorg.repeat(x, x < 0.5))]


def worked_out(x):
    """The compiler finds these sizes, though the types say that they come from data."""
    return [gorg.ones(gorg.constant(2) + 1), x[: gorg.constant(0) * 1], x[x > 0]]


FUNCTIONS = [selections, triangular, swapping, until_small, chosen, worked_out]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_c_gets_pythons_results_and_holds_no_memory(f, tmp_path, sanitizer, monkeypatch):
    # An export has no routines, and the sums around a sort fuse in another way without them.
    monkeypatch.setattr(
        LlvmBackend, "tuning", attrs.evolve(LlvmBackend().tuning, has_routines=False)
    )
    program = Program(f, tmp_path, sanitizer)
    rng = np.random.default_rng(0)
    for x in [[], [-1.0], [1.0], *(rng.normal(size=n) for n in (7, 8, 200))]:
        status, found, _ = program(x)
        assert status is Status.OK
        for ours, theirs in zip(found, program.executable(np.array(x)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("f", [selections, until_small, worked_out])
def test_each_allocation_may_fail(f, tmp_path, sanitizer):
    program = Program(f, tmp_path, sanitizer)
    for granted in range(100):
        status, _, refused = program([1.0, -2.0, 3.0], granted)
        assert status is (Status.NO_MEMORY if refused else Status.OK)
        if not refused:
            break
    assert 0 < granted < 99


def test_failures_while_running(tmp_path, sanitizer):
    def f(x):
        kept = gorg.sort(x[x > 0])
        return [kept, kept[1], kept + x[x < 0], gorg.ones(x[0].astype(int))]

    program = Program(f, tmp_path, sanitizer)
    assert program([1, 2, -1, -2])[0] is Status.OK
    assert program([1, -1])[0] is Status.OUT_OF_BOUNDS
    assert program([1, 2, -1, -2, -3])[0] is Status.SIZE_MISMATCH
    assert program([-1, -2, 1, 2])[0] is Status.BAD_VALUE
    for huge in (2**40, 2**61):
        assert program([huge, 2, -1, -2])[0] is Status.NO_MEMORY
    assert {"malloc", "free"} <= symbols(tmp_path / "f.o", "--undefined-only")


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11"]], ids=["C", "C++"])
def test_null_pointers_and_a_header_with_fewer_statuses(compiler, tmp_path):
    x = gorg.input("x", "i32[n]")
    gorg.export_c(gorg.compile([x], x[x > 0]), tmp_path, "f")
    gorg.export_c(gorg.compile([x], x), tmp_path, "g")
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #define GORG_WORKSPACE_ALIGNMENT 64
        enum gorg_status { GORG_OK = 0, GORG_BAD_POINTER = 3, GORG_BAD_VALUE = 7 };
        #include "f.h"
        #include "g.h"
        static char memory[4096] __attribute__((aligned(GORG_WORKSPACE_ALIGNMENT)));
        int main(void) {
            int32_t x[1] = {1}, *out;
            int64_t shape[1];
            printf("%d ", f_run(1, x, NULL, shape, memory, sizeof memory));
            printf("%d ", f_run(1, x, &out, NULL, memory, sizeof memory));
            printf("%d %d", GORG_NO_MEMORY, GORG_SIZE_MISMATCH);
        }
    """)
    run(tmp_path, *compiler, *STRICT, "main.c", "f.o", "-lm", "-o", "main")
    assert run(tmp_path, "./main") == b"3 3 8 9"

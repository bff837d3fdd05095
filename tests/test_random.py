"""gorg.random. Every test is seeded, so a statistical one that passes once passes always."""

import math
import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import gorg
from gorg.ops.creation.random import Sample, floats
from gorg.random import Generator, default_generator
from tests.ops.checks import run

COUNT = 100_000
UNLIKELY = 1e-4  # The p-value below which a test fails.
both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def draw(nodes, backend="llvm"):
    return gorg.compile([], nodes, backend=backend)()


def assert_distributed(samples, cdf):
    assert stats.kstest(np.ravel(samples).astype(float), cdf).pvalue > UNLIKELY


def assert_counts(samples, probabilities):
    counts = np.bincount(np.ravel(samples).astype(int), minlength=len(probabilities))
    assert stats.chisquare(counts, np.multiply(probabilities, samples.size)).pvalue > UNLIKELY


def assert_uncorrelated(rows):
    correlations = np.corrcoef(rows)[np.triu_indices(len(rows), 1)]
    assert np.abs(correlations).max() < 5 / math.sqrt(len(rows[0]))


def u64(*values):
    return np.array(values, np.uint64)


# Bits at both ends, around the middle, and at every distance from those.
EDGES = u64(*{(at + side * (2**k - 1)) % 2**64 for at in (0, 2**63) for side in (1, -1)
              for k in range(0, 63, 2)})  # fmt: skip


class TestFunctionsOfBits:
    @pytest.mark.parametrize("constants", [False, True])
    def test_threefry_gives_the_known_answers(self, backend, constants):
        """The vectors for threefry2x32 with 20 rounds that are published with Random123."""
        counters = u64(0, 2**64 - 1, 0x85A308D3_243F6A88)
        keys = u64(0, 2**64 - 1, 0x03707344_13198A2E)
        found = run(Sample("threefry"), keys, counters, backend=backend, constants=constants)
        assert found.tolist() == [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]

    def test_an_integer_is_the_exact_product_rounded_down(self, backend):
        some = [0, 1, 2, 2**32 - 1, 2**32, 2**64 // 3, 2**64 // 3 + 1, 2**63, 2**64 - 2, 2**64 - 1]
        grids = [grid.ravel() for grid in np.meshgrid(*[u64(*some)] * 3)]
        triples = zip(*(grid.tolist() for grid in grids), strict=True)
        expected = [(high * 2**64 + low) * (last + 1) // 2**128 for high, low, last in triples]
        assert run(Sample("up_to"), *grids, backend=backend).tolist() == expected

    @both_floats
    def test_uniforms_stay_inside_their_intervals(self, backend, dtype):
        def both(bits):
            return [floats(name, bits, np.dtype(dtype)) for name in ("uniform", "positive_uniform")]

        closed, open_ = run(both, EDGES, backend=backend)
        below_one = np.nextafter(dtype(1), dtype(0))
        assert (closed.min(), closed.max()) == (0, below_one)
        assert (open_.min(), open_.max()) == (2.0**-53, below_one)

    @both_floats
    def test_normal_is_the_quantile_function_out_to_the_last_bit(self, backend, dtype):
        found = run(lambda bits: floats("normal", bits, np.dtype(dtype)), EDGES, backend=backend)
        inside = (EDGES << 1 >> 11 | 1) / 2**53
        expected = np.where(EDGES >> 63, -1, 1) * math.sqrt(2) * special.erfinv(inside)
        np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(dtype).eps)
        assert 8.29 < found.max() == -found.min() < 8.3

    @both_floats
    def test_truncated_normal_is_the_quantile_function(self, backend, dtype):
        inf = np.inf
        bounds = [(-2, 2), (-inf, inf), (0, inf), (-inf, -3), (-1e-6, 3e-6), (5, 5.5), (8.9, inf)]
        bounds += [(9.1, inf), (-12, -11.9), (35, inf), (37, 38), (-inf, -100)]
        some = u64(0, 2**30, 2**58, 2**62, 5 * 2**61, 2**64 - 2**58, 2**64 - 2**30, 2**64 - 1)
        lower, upper = np.repeat(np.array(bounds, dtype), len(some), axis=0).T
        bits = np.tile(some, len(bounds))
        found = run(Sample("truncated_normal"), bits, lower, upper, backend=backend)
        assert ((lower < found) & (found < upper)).all()

        def cdf(x, a, b):
            side = -1 if a + b < 0 else 1
            x, a, b = (mpmath.erfc(side * mpmath.mpf(y) / mpmath.sqrt(2)) for y in (x, a, b))
            return (a - x) / (a - b)

        rows = zip(bits.tolist(), found.tolist(), lower.tolist(), upper.tolist(), strict=True)
        with mpmath.workdps(50):
            for word, x, a, b in rows:
                is_far = max(a, -b) > (9 if dtype is np.float32 else 36)
                u, eps = mpmath.mpf(word >> 11 | 1) / 2**53, float(np.finfo(dtype).eps)
                # Where x passes through 0, the rounding of u alone is many ulp of x.
                slack, leeway = 16 * eps * abs(x), 1e-4 if is_far else 2 * eps * min(u, 1 - u)
                assert cdf(x - slack, a, b) - leeway <= u <= cdf(x + slack, a, b) + leeway, (a, b)


class TestDistributions:
    @both_floats
    def test_floats(self, dtype):
        rng = Generator(0)
        samples = draw(
            [
                rng.uniform(-2, 3, COUNT, dtype),
                rng.normal(1, 2, COUNT, dtype),
                rng.truncated_normal(-1, 2, COUNT, dtype),
                rng.truncated_normal(-np.inf, -12, COUNT, dtype),
            ]
        )
        laws = [stats.uniform(-2, 5), stats.norm(1, 2), stats.truncnorm(-1, 2)]
        for x, law in zip(samples, [*laws, stats.truncnorm(-np.inf, -12)], strict=True):
            assert x.dtype == dtype
            assert_distributed(x, law.cdf)

    def test_the_tails_of_normal_have_their_weight(self):
        count = 10_000_000
        beyond = draw(gorg.sum(abs(Generator(0).normal(shape=count, dtype=np.float32)) > 4))
        assert stats.binomtest(beyond, count, 2 * stats.norm.sf(4)).pvalue > UNLIKELY

    def test_uniform_never_reaches_high(self, backend):
        rng, low = Generator(0), np.float32(1e8)
        high = low + 4 * np.spacing(low)
        x, same = draw([rng.uniform(low, high, 1000, np.float32), rng.uniform(2, 2)], backend)
        assert np.unique(x).tolist() == [1e8, 1e8 + 8, 1e8 + 16, 1e8 + 24]
        assert same == 2

    @both_floats
    def test_uniform_over_every_finite_float(self, dtype):
        greatest = np.finfo(dtype).max
        x = draw(Generator(0).uniform(-greatest, greatest, COUNT, dtype))
        assert_distributed(x / greatest, stats.uniform(-1, 2).cdf)

    def test_bernoulli(self):
        rng, p = Generator(0), np.array([0, 0.01, 0.7, 1], np.float32)
        for x in draw([rng.bernoulli(given, (COUNT, 4)) for given in (p, gorg.constant(p))]):
            assert x.dtype == bool
            assert not x[:, 0].any() and x[:, 3].all()
            assert_counts(x[:, 1], [0.99, 0.01])
            assert_counts(x[:, 2], [0.3, 0.7])

    def test_integers(self):
        rng = Generator(0)
        die, byte, signed, thirds, whole = draw(
            [
                rng.integers(1, 6, COUNT, endpoint=True),
                rng.integers(256, shape=COUNT, dtype=gorg.uint8),
                rng.integers(-128, 128, COUNT, gorg.int8),
                rng.integers(3 * 2**62, shape=COUNT, dtype=gorg.uint64),
                rng.integers(-(2**63), 2**63, COUNT),
            ]
        )
        assert [x.dtype for x in (die, byte, signed)] == [np.int64, np.uint8, np.int8]
        assert_counts(die - 1, [1 / 6] * 6)
        assert_counts(byte, [1 / 256] * 256)
        assert_counts(signed.astype(int) + 128, [1 / 256] * 256)
        # With 64 bits, a remainder would favour the first third, and a product one residue.
        assert_counts(thirds >> 62, [1 / 3] * 3)
        assert_counts(thirds % 3, [1 / 3] * 3)
        assert_distributed(whole, stats.uniform(-(2.0**63), 2.0**64).cdf)

    @pytest.mark.parametrize("dtype", [np.int64, np.uint8])
    def test_integers_between_nodes(self, backend, dtype):
        def between(low, high):
            return Generator(0).integers(low, high, (200, 5), dtype)

        x = run(between, np.int32([0, 254, 7, 7, 0]), [3, 256, 8, 8, 1], backend=backend)
        assert [set(column) for column in x.T.tolist()] == [{0, 1, 2}, {254, 255}, {7}, {7}, {0}]

    @both_floats
    def test_categorical(self, dtype):
        rng, logits = Generator(0), np.array([[0, 1, 2], [1e30, -np.inf, 1e30]], dtype)
        nodes = [
            rng.categorical(logits, shape=(COUNT, 2)),
            rng.categorical(logits.T, 0, (COUNT, 2)),
        ]
        for x in draw(nodes):
            assert_counts(x[:, 0], special.softmax([0, 1, 2]))
            assert 1 not in x[:, 1]
            assert_counts(x[:, 1] // 2, [0.5, 0.5])

    def test_categorical_draws_the_same_whether_or_not_a_row_is_shared(self, backend):
        logits = np.where(np.arange(300) % 3, -np.inf, np.linspace(0, 2, 300)).astype(np.float32)
        shared = run(lambda x: Generator(0).categorical(x, shape=500), logits, backend=backend)
        own = run(Generator(0).categorical, np.tile(logits, (500, 1)), backend=backend)
        np.testing.assert_array_equal(shared, own)
        assert not (shared % 3).any() and len(set(shared)) > 80

    def test_bounds_of_truncated_normal_that_meet_or_cross(self, backend):
        assert run(Generator(0).truncated_normal, 1.0, 1.0, backend=backend) == 1
        with pytest.raises(ValueError, match="lower cannot be above upper"):
            run(Generator(0).truncated_normal, [1.0, 2.0], np.ones(2), backend=backend)


def every_kind(rng, shape=(3, 37)):
    exact = [rng.uniform(-1, 2.5, shape, dtype) for dtype in (np.float32, np.float64)]
    exact += [rng.integers(-5, 10**15, shape), rng.bernoulli(0.3, shape)]
    exact += [rng.categorical([0.0, 1.0, 2.0], shape=shape)]
    return exact, [rng.normal(shape=shape), rng.truncated_normal(-1, 3, shape)]


class TestState:
    @pytest.mark.opencl_sample
    def test_backends_agree_at_every_call(self, compiled_backend):
        first, second = (
            gorg.compile([], every_kind(Generator(5)), backend=name)
            for name in (compiled_backend, "numpy")
        )
        for _ in range(2):
            (exact, close), (wanted, near) = first(), second()
            np.testing.assert_equal(exact, wanted)
            np.testing.assert_allclose(close, near, rtol=1e-13, atol=1e-15)

    def test_the_thread_count_changes_nothing(self):
        program = (
            "import gorg, zlib; rng = gorg.random.Generator(3);"
            "print(zlib.crc32(gorg.compile([], rng.normal(shape=(1001, 1003)))()))"
        )
        outputs = {
            subprocess.check_output(
                [sys.executable, "-c", program], env=os.environ | {"GORG_NUM_THREADS": count}
            )
            for count in ("1", "3")
        }
        assert len(outputs) == 1

    def test_f32_draws_need_no_f64(self, opencl):
        rng, x = Generator(0), gorg.input("x", "f32[n]")
        nodes = [x + rng.uniform(-1, 1, x.shape), rng.normal(x, 0.1), rng.truncated_normal(x, 9)]
        nodes += [rng.bernoulli(0.1, x.shape), rng.bernoulli(x), rng.categorical(x)]
        kernels = gorg.compile([x], [*nodes, rng.integers(x.shape[0])], backend=opencl).kernels
        assert not any("double" in kernel.source for kernel in kernels)

    def test_a_draw_fuses_with_its_user(self):
        x = gorg.input("x", "f32[n, m]")
        dropout = gorg.compile([x], gorg.where(Generator(0).bernoulli(0.9, x.shape), x / 0.9, 0))
        assert "bernoulli, divide, where" in dropout.explain()
        assert "u64[n" not in dropout.explain()

    def test_calls_seeds_and_neighbours_are_independent(self):
        rng = Generator(0)
        f = gorg.compile([], [rng.uniform(shape=COUNT) for _ in range(3)])
        rows = [*f(), *f()]
        rng.state.value = Generator(1).state.value
        rows += [*f(), np.roll(rows[0], 1)]
        assert_uncorrelated(rows)
        assert len(np.unique(rows[:-1])) == 9 * COUNT

    def test_two_draws_are_independent_and_one_is_one_value(self, backend):
        rng = Generator(0)
        r = rng.normal(shape=10_000)
        apart, same = draw([r - rng.normal(shape=10_000), r - r], backend)
        assert_distributed(apart, stats.norm(0, math.sqrt(2)).cdf)
        assert not same.any()

    def test_it_advances_once_for_each_call_that_succeeds(self, backend):
        rng, k = Generator(9), gorg.input("k", "i64[]")
        f = gorg.compile([k], rng.uniform(shape=3)[k] + rng.normal(), backend=backend)
        first = f(0)
        with pytest.raises(gorg.BoundsError):
            f(3)
        assert rng.state.value.tolist() == [9, 1]
        assert f(0) != first
        rng.state.value = [9, 0]
        assert f(0) == first
        assert not rng.state.trainable

    def test_evaluate_and_a_tape_do_not_advance_it(self):
        rng, tape = Generator(0), gorg.Tape()
        x = rng.uniform()
        assert gorg.evaluate(x) == gorg.evaluate(x) == tape.value(x)
        assert tape.value(rng.uniform()) != tape.value(x)
        assert rng.state.value.tolist() == [0, 0]
        assert gorg.evaluate(x) == draw(x)

    def test_tracing_again_changes_no_draw(self):
        def results(**options):
            rng = Generator(4)
            f = gorg.jit(lambda x: x + rng.uniform(shape=x.shape) * rng.uniform(), **options)
            return [f(np.zeros(size)) for size in (3, 3, 5, 1, 3, 7)], f.compile_count

        (retraced, many), (declared, one) = results(), results(signature="f64[n] -> f64[n]")
        assert many > one == 1
        np.testing.assert_equal(retraced, declared)

    def test_seed_needs_no_recompile(self, backend):
        f = gorg.jit(lambda: default_generator.uniform(shape=4), backend=backend)
        results = []
        for seed in (1, 2, 1):
            gorg.random.seed(seed)
            results.append(f().tolist())
        assert results[0] == results[2] != results[1]
        assert results[0] != gorg.evaluate(Generator(1).uniform(shape=4)).tolist()
        assert f.compile_count == 1


class TestControlFlow:
    def test_each_turn_of_nested_loops_draws_afresh(self, backend):
        rng = Generator(0)
        outside = rng.uniform()

        def row(_, __):
            return None, gorg.scan(lambda _, __: (None, (rng.uniform(), outside)), None, length=9)[
                1
            ]

        inside, same = draw(gorg.scan(row, None, length=9)[1], backend)
        assert len(np.unique(inside)) == 81
        assert_distributed(inside, stats.uniform.cdf)
        assert len(np.unique(same)) == 1
        assert rng.state.value[1] == 1

    def test_a_random_walk_spreads_as_the_root_of_time(self):
        rng = Generator(0)
        end, _ = gorg.scan(lambda x, _: (rng.normal(x), None), gorg.zeros(10_000), length=100)
        assert_distributed(draw(end), stats.norm(0, 10).cdf)

    def test_rejection_in_a_while_loop(self):
        rng = Generator(0)

        def step(_, __):
            return None, gorg.while_loop(lambda x: x < 1, lambda _: rng.normal(), 0.0)

        samples = draw(gorg.scan(step, None, length=10_000)[1])
        assert_distributed(samples, stats.truncnorm(1, np.inf).cdf)

    def test_a_branch_advances_the_state_whether_or_not_it_is_taken(self, backend):
        rng = Generator(0)
        f = gorg.jit(lambda taken: gorg.cond(taken, rng.uniform, lambda: -1.0), backend=backend)
        first, skipped, second = f(True), f(False), f(True)
        assert skipped == -1 and 0 < first != second > 0
        assert rng.state.value[1] == 3

    def test_each_lane_of_a_vmap_draws_afresh(self, backend):
        rng = Generator(0)

        def lane(x):
            steps = gorg.scan(lambda _, __: (None, rng.uniform(shape=2)), None, length=3)[1]
            counts = [rng.integers(2**62), rng.categorical(gorg.stack([x, x]), shape=64)]
            return steps, rng.normal(x), rng.truncated_normal(x, 1), *counts

        results = gorg.jit(gorg.vmap(gorg.vmap(lane)), backend=backend)(np.zeros((4, 4)))
        *distinct, classes = results
        assert all(len(np.unique(x)) == x.size for x in distinct)
        assert len(np.unique(classes.reshape(16, 64), axis=0)) == 16
        assert rng.state.value[1] == 1

    def test_every_column_of_a_jacobian_sees_one_draw(self):
        rng = Generator(0)

        jacobian = gorg.jit(gorg.jacobian(lambda x: x.sum() * rng.normal(shape=3)))(np.ones(3))
        assert (jacobian == jacobian[:, :1]).all()
        assert len(set(jacobian[:, 0])) == 3

    def test_backward_sees_the_masks_of_forward(self, backend):
        rng = Generator(0)

        def loss(x):
            def step(y, _):
                return y * gorg.where(rng.bernoulli(0.5, y.shape), 2.0, 3.0), None

            y, _ = gorg.scan(step, x * rng.bernoulli(0.8, x.shape), length=5)
            return y.sum(), y

        gradient, y = gorg.jit(gorg.grad(loss, has_aux=True), backend=backend)(np.ones(50))
        np.testing.assert_array_equal(gradient, y)
        assert len(np.unique(y)) > 4


class TestGradients:
    @pytest.mark.parametrize(
        ("kind", "first", "second"),
        [
            ("uniform", -1.0, 2.0),
            ("normal", 0.5, 2.0),
            ("truncated_normal", -0.5, 2.0),
            ("truncated_normal", 6.0, np.inf),
            ("truncated_normal", -50.1, -50.0),
        ],
    )
    def test_they_are_the_derivatives_at_fixed_bits(self, kind, first, second):
        p, at = gorg.input("p", "f64[2]"), np.array([first, second])
        y = gorg.sum(getattr(Generator(0), kind)(p[0], p[1], shape=20) ** 2)
        slopes = [
            (gorg.evaluate(y, {p: at + step}) - gorg.evaluate(y, {p: at - step})) / 2e-6
            for step in 1e-6 * np.eye(2)
        ]
        np.testing.assert_allclose(gorg.compile([p], gorg.gradients(y, p))(at), slopes, rtol=1e-5)


class TestTypes:
    def test_parameters_broadcast_and_give_the_dtype(self):
        rng, x = Generator(0), gorg.input("x", "f32[n, 1]")
        assert str(rng.normal(x, [1, 2, 3]).type) == "f32[n, 3]"
        assert str(rng.uniform(0, x, (2, "n", "m")).type) == "f32[2, n, m]"
        assert str(rng.normal(x, np.ones(1), dtype=gorg.float64).type) == "f64[n, 1]"
        assert str(rng.bernoulli(x, dtype=x.dtype).type) == "f32[n, 1]"
        assert str(rng.categorical(x, dtype=gorg.uint8).type) == "u8[n]"
        assert rng.normal(x, np.ones(1)).dtype is gorg.float64
        assert rng.normal(x, np.ones(1, int)).dtype is gorg.float32
        assert gorg.evaluate(x + rng.normal(), {x: np.ones((2, 1), np.float32)}).dtype == np.float32
        assert gorg.evaluate(rng.normal()).dtype == np.float64
        assert draw(rng.integers(5, shape=(0, 2))).shape == (0, 2)

    @pytest.mark.sample(dtype=[gorg.float16])
    @pytest.mark.parametrize("dtype", [gorg.float16, gorg.bfloat16], ids=str)
    def test_16_bit_draws_keep_their_bounds_and_their_odds(self, dtype, backend):
        rng, count = Generator(0), 4000
        odds = gorg.constant(np.array([0.25, 0.75], dtype))
        draws = [
            rng.uniform(0.1, 0.7, count, dtype),
            rng.uniform(-6e4, 6e4, count, dtype),
            odds[0] + rng.normal(shape=count),
            rng.truncated_normal(odds[0], odds[1], count),
            rng.bernoulli(odds[0], count, dtype),
            rng.categorical(gorg.log(odds), shape=count).astype(dtype),
        ]
        found = np.array(gorg.compile([], draws, backend=backend)())
        assert found.dtype == dtype
        assert dtype.type(0.1) <= found[0].min() and found[0].max() < dtype.type(0.7)
        assert found[3].min() > 0.25 and found[3].max() < 0.75
        samples = found.astype(np.float64)
        errors = samples.mean(-1) - [0.4, 0, 0.25, 0.4897, 0.25, 0.75]
        assert (abs(errors) < 4 * samples.std(-1) / count**0.5).all()

    def test_each_element_has_its_own_draw_where_the_rank_is_unknown(self):
        rng, low, high = Generator(0), gorg.input("low"), gorg.input("high")
        feed = {low: np.zeros((4, 1)), high: np.ones(3)}
        assert len(np.unique(gorg.evaluate(rng.uniform(low, high), feed))) == 12
        assert str(gorg.infer(rng.categorical).result) == "i64[..s]"

    @pytest.mark.parametrize(
        ("mistake", "message"),
        [
            (lambda rng: Generator(-1), "a seed is from 0 to"),
            (lambda rng: Generator("0"), "a seed is an int"),
            (lambda rng: gorg.random.seed(2**64), "a seed is from 0 to"),
            (lambda rng: gorg.jit(lambda: Generator(0).normal())(), "make it outside"),
            (lambda rng: gorg.cond(True, lambda: Generator(0).normal(), rng.normal), "outside"),
            (lambda rng: rng.uniform(2, 1), "low <= high: got 2 and 1"),
            (lambda rng: rng.uniform(0, np.inf), "must be finite"),
            (lambda rng: rng.uniform([0, 0], [1, 1, 1]), "do not broadcast"),
            (lambda rng: rng.uniform(dtype=gorg.int32), "must be a float, .* not i32"),
            (lambda rng: rng.normal(0, [1, -2]), "scale must be at least 0: got -2"),
            (lambda rng: rng.normal(np.zeros(3), shape=1), "normal: "),
            (lambda rng: rng.normal(gorg.input("z", "c64[]")), "needs real numbers"),
            (lambda rng: rng.normal(shape=-1), "cannot be negative"),
            (lambda rng: rng.normal("0"), "array of numbers"),
            (lambda rng: rng.truncated_normal(1, 0), "lower cannot be above upper"),
            (lambda rng: rng.bernoulli(np.nan), "p must be from 0 to 1"),
            (lambda rng: rng.integers(3, 3), "the range is empty"),
            (lambda rng: rng.integers(0, dtype=gorg.uint8), "the range is empty"),
            (lambda rng: rng.integers(2.5), "high must be an integer"),
            (lambda rng: rng.integers(gorg.constant(2.0)), "high must be an integer"),
            (lambda rng: rng.integers(257, dtype=gorg.uint8), "256 does not fit u8"),
            (lambda rng: rng.integers(2, dtype=gorg.float32), "an integer dtype"),
            (lambda rng: rng.categorical(1.0), "no axis -1"),
            (lambda rng: rng.categorical(np.zeros(300), dtype=gorg.uint8), "u8"),
        ],
    )
    def test_mistakes(self, mistake, message):
        with pytest.raises(gorg.GorgError, match=message):
            mistake(Generator(0))


def test_a_draw_yields_at_once_to_the_floats_that_it_meets():
    x, rng = gorg.input("x", "f32[n]"), gorg.random.Generator(0)
    noise = rng.normal(shape=x.shape) * rng.uniform()
    assert (x + 0.1 * noise).dtype == np.float32
    assert (x.astype(np.float16) * noise).dtype == np.float16

# ruff: noqa: NPY002
import copy
import gc
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

import gorg
from gorg.errors import GorgError, NoDerivativeError
from gorg.frontend.python.randomness import distributions, draws, generators, normals
from gorg.ops.effects.hosting import on_host
from gorg.ops.numbers import is_number
from tests.tracing import unhooked, with_source

X = np.array([0.2, 0.5, 0.3])


def state_of(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_modern = isinstance(generator, np.random.Generator)
    return generator.bit_generator.state if is_modern else generator.get_state(legacy=False)


def agree(f, generator, *args, backend="numpy"):
    """On the values, their types, and the state, for two calls of `f(generator, *args)`."""
    plain = copy.deepcopy(generator)
    are_numbers = []
    note = unhooked(lambda drawn: are_numbers.append(is_number(drawn)))

    def traced(*args):
        result = f(generator, *args)
        note(result[0] if type(result) is list else result)
        return result

    compiled = gorg.jit(traced, backend=backend)
    for _ in range(2):
        expected = f(plain, *args)
        np.testing.assert_array_equal(
            np.asarray(compiled(*args)), np.asarray(expected), strict=True
        )
        assert are_numbers[0] == is_number(expected[0] if type(expected) is list else expected)
        np.testing.assert_equal(state_of(generator), state_of(plain))


def function_of(text):
    return with_source(f"lambda g, x, n, s: g.{text}", {"np": np})


SHARED = """
random(); random(n); random((2, x.shape[0])); random(()); random(size=x.shape); random(0)
standard_normal(); standard_normal((n, 2)); normal(); normal(s, s); normal(x, 2)
normal(1, x, (2, 3)); normal(x[:, None], x); normal(x.astype(np.float32)[0], n)
normal([1, 2], size=2); normal(size=()); uniform(); uniform(-s, n); uniform(x, 7)
uniform(high=x, size=(n, 3)); uniform([s, 0], 9); beta(x, s); binomial(n, x); binomial(9, 0.5)
chisquare(s, 2); exponential(); f(n, x); gamma(s, x); geometric(x); gumbel(x)
hypergeometric(n, 5, 3); laplace(scale=x); logistic(); lognormal(s, size=n); logseries(x)
negative_binomial(n, 0.5); noncentral_chisquare(n, x); noncentral_f(3, n, s); pareto(s); poisson(s)
poisson(x[:, None] + x); power(x); rayleigh(x); standard_cauchy(); standard_exponential(2)
standard_gamma(x); standard_t(n); triangular(0, x, 1); vonmises(s, x); wald(s, 2); weibull(s)
zipf(n); dirichlet(x); dirichlet([1, 2], n); multinomial(n, x); multinomial(5, x, (2, 2))
multivariate_normal(x, np.eye(3)); multivariate_normal([0, 1], np.eye(2), size=n); choice(n)
choice(x); choice(3, p=x); choice(x, (2, n), p=x); choice(9, n, replace=False); choice([3, 5])
permutation(n); permutation(x); permutation(x[:, None] * x); permutation(x.shape[0])
"""
MODERN = """
random(dtype=np.float32); random(2, np.float32); standard_normal(dtype="float32"); integers(n)
integers(-n, n, endpoint=True); integers(2**40); integers(-(2**63), 2**63); integers(2**32)
integers(-(2**62) * 2 + 1, 2**63 - 1); integers(n, dtype=int); integers(-5, n, dtype=np.int32)
integers(2**32, dtype=np.uint32); integers(n, dtype=np.uint8); integers(2, dtype=bool); integers(1)
integers(n, size=3); integers([1, 2], n); integers(x.shape[0]); integers(2**64, dtype=np.uint64)
standard_gamma(s, 2, np.float32); standard_exponential(method="inv"); multinomial([2, n], x)
multivariate_hypergeometric([3, 4], n); choice(x[:, None] + x, 2, axis=1); choice(x[:, None] + x)
choice(9, 3, False, shuffle=False); permutation(x[:, None] - x, axis=1); permuted(x[:, None] - x)
permuted(x[:, None] - x, axis=0)
"""
LEGACY = """
rand(); rand(n, 2); randn(); randn(x.shape[0]); randint(n); randint(2, n, 3); random_sample()
randint(n, dtype=np.int16); uniform(s, 0)
"""
PYTHON = """
random(); uniform(s, n); uniform(x[0], 1); gauss(); gauss(s, 2); normalvariate(x[1], s)
randint(1, n); randrange(n); randrange(0, 100, n); getrandbits(n); expovariate(s); expovariate(x[0])
triangular(); betavariate(s, n); gammavariate(s, 2); lognormvariate(0, s); paretovariate(s)
vonmisesvariate(s, n); weibullvariate(s, 1); choice([1.5, s]); choice(range(3, 30, 4)); choice(x)
sample(range(50), 3); sample([4, 5, 6], k=2); choices([1, 2, n], x, k=4)
"""


def cases(maker, *texts):
    lines = (line for text in texts for line in text.strip().splitlines())
    return [(maker, case) for line in lines for case in line.split("; ")]


CASES = [
    *cases(np.random.default_rng, SHARED, MODERN),
    *cases(np.random.RandomState, SHARED, LEGACY),
    *cases(random.Random, PYTHON),
]


@pytest.mark.parametrize(("maker", "text"), CASES)
def test_a_draw_is_that_of_plain_python(maker, text):
    agree(function_of(text), maker(7), X, 4, 1.5)


def test_every_rule_has_a_case():
    names = {text.partition("(")[0] for _, text in CASES}
    assert {*distributions.OF_NUMPY, *distributions.OF_PYTHON} - names == {"binomialvariate"}


def mixed(g, x, n, s):
    return g.integers(n) + g.normal(s, x[0]) * g.uniform(-1, s) + g.random(dtype=np.float32)


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "Philox", "SFC64"])
def test_native_draws_and_others_share_the_stream(backend, bits):
    def f(g, x, n, s):
        return mixed(g, x, n, s) + g.normal(x, s, (n, 3)) + mixed(g, x, n, s) + g.poisson(s)

    agree(f, np.random.Generator(getattr(np.random, bits)(1)), X, 4, 1.5, backend=backend)


def test_scalar_draws_in_a_loop_run_no_python():
    generator, plain = np.random.default_rng(0), np.random.default_rng(0)
    f = gorg.jit(
        lambda x, n, s: gorg.fori_loop(
            0, n, lambda i, total: total + mixed(generator, x, i + 1, s), 0.0
        )
    )
    for _ in range(2):  # The second call makes the shortcut.
        assert f(X, 3, 1.5) == sum(mixed(plain, X, i + 1, 1.5) for i in range(3))
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        found = f(X, 5000, 1.5)
    finally:
        sys.setprofile(None)
    assert found == sum(mixed(plain, X, i + 1, 1.5) for i in range(5000))
    assert len(events) < 1000
    assert state_of(generator) == state_of(plain)


def test_the_quicker_normals_are_numpys_in_the_tails_too():
    generator, plain = np.random.default_rng(0), np.random.default_rng(0)
    draw = generator.standard_normal
    f = gorg.jit(lambda: gorg.scan(lambda *_: (None, draw()), None, length=100_000)[1])
    np.testing.assert_array_equal(f(), plain.standard_normal(100_000))
    assert generators._c_function("random_standard_normal").name == normals.NAME
    assert state_of(generator) == state_of(plain)


def test_another_generator_needs_no_other_compile():
    compiled = gorg.jit(lambda g: g.normal())
    for bits in (np.random.PCG64, np.random.MT19937):
        assert compiled(np.random.Generator(bits(3))) == np.random.Generator(bits(3)).normal()
    assert compiled.compile_count == 1


def test_tracing_advances_nothing():
    generator = np.random.default_rng(0)
    before = state_of(generator), np.random.get_state(legacy=False), random.getstate()

    def f(x):
        np.random.seed(1)
        return x + generator.uniform(1, 2) + np.random.uniform(1, 2) + random.uniform(1, 2)

    assert str(gorg.infer(f, "f64[]")) == "f64[] -> f64[]"
    after = state_of(generator), np.random.get_state(legacy=False), random.getstate()
    np.testing.assert_equal(before, after)


def test_the_functions_of_the_modules_and_their_seeds():
    def f(numpy, python, seed):
        numpy.seed(seed)
        python.seed(seed + 1)
        return numpy.rand(2) + numpy.ranf() + numpy.randn() + python.gauss(0, 1) + python.random()

    compiled = gorg.jit(lambda seed: f(np.random, random, seed))
    before = np.random.get_state(), random.getstate()
    for seed in (1, 2):
        found = *compiled(seed), np.random.randn(), random.gauss()
        assert found == (*f(np.random, random, seed), np.random.randn(), random.gauss())
    np.random.set_state(before[0])
    random.setstate(before[1])


@pytest.mark.parametrize(
    "text",
    [
        *("normal(0, -s)", "normal(0, -0.0)", "normal(0, -x)", "uniform(s, 0)", "integers(n, n)"),
        *("uniform(0, s * np.inf)", "integers(0)", "integers(-n, 1, dtype=np.uint32)"),
        *("poisson(-s)", "choice(2, n, replace=False)", "random(dtype=np.int32)"),
    ],
)
@pytest.mark.parametrize("where", ["numpy", "llvm"])
def test_a_bad_parameter_raises_numpys_error_and_draws_nothing(where, text):
    f = function_of(text)
    generator = np.random.default_rng(0)
    with pytest.raises((ValueError, OverflowError, TypeError)) as expected:
        f(generator, X, 4, 1.5)
    with pytest.raises(expected.type) as found:
        gorg.jit(lambda *args: f(generator, *args), backend=where)(X, 4, 1.5)
    assert found.value.args == expected.value.args
    assert state_of(generator) == state_of(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("maker", "text", "advice"),
    [
        (np.random.default_rng, "random(out=x)", "assign its result"),
        (np.random.default_rng, "spawn(2)", "outside the function"),
        (np.random.RandomState, "get_state()", "outside the function"),
        (random.Random, "shuffle([1, 2])", "permutation"),
        (random.Random, "choice(['a', 'b'])", "draw a position"),
        (random.Random, "choice([1, 2.5])", "one type"),
        (random.Random, "getrandbits(100)", "64 bits"),
    ],
)
def test_refusals(maker, text, advice):
    with pytest.raises(GorgError, match=advice):
        gorg.jit(function_of(text))(maker(0), X, 4, 1.5)


MAKERS = [
    lambda seed: np.random.default_rng(seed),
    lambda seed: np.random.default_rng(seed=[seed, 1]),
    lambda seed: np.random.default_rng(np.random.default_rng(seed)),
    lambda seed: np.random.Generator(np.random.Philox(seed)),
    lambda seed: np.random.RandomState(seed),
    lambda seed: random.Random(seed),
]


@pytest.mark.parametrize("maker", MAKERS)
def test_a_generator_that_is_made_inside_starts_again_at_each_call(maker):
    kind = type(maker(0))

    def f(seed):
        g = maker(seed)
        assert isinstance(g, kind)
        return gorg.fori_loop(0, 9, lambda i, t: t * g.random() + maker(i).random(), 1.0)

    compiled = gorg.jit(f)
    for seed in (5, 5, 6):
        g, expected = maker(seed), 1.0
        for i in range(9):
            expected = expected * g.random() + maker(i).random()
        assert compiled(seed) == expected


def test_an_unseeded_one_differs_at_each_call():
    f = gorg.jit(lambda: np.random.default_rng().random())
    assert f() != f()


def test_one_that_is_made_inside_is_freed_but_not_by_a_call_within_the_call(monkeypatch):
    alive = weakref.WeakSet()
    monkeypatch.setattr(random.Random, "__init__", lambda g, x: alive.add(g) or g.seed(x))

    @gorg.jit
    def f(depth):
        g = random.Random(depth)
        on_host(lambda n: n and f(int(n) - 1), [depth])
        return g.random()

    for _ in range(20):
        assert f(3) == random.Random(3).random()
    gc.collect()
    assert len(alive) <= 4


def walk(g, x, loop):
    def step(i, y):
        return y + g.normal(x[0] * y, x[1]) * g.uniform(-x[2], y * y) + g.choice(x)

    return loop(0, 3, step, g.normal(x, x).sum() + g.permutation(x)[0])


def python_loop(first, last, step, carry):
    for i in range(first, last):
        carry = step(i, carry)
    return carry


@pytest.mark.parametrize("maker", [np.random.default_rng, np.random.RandomState])
def test_gradients_are_those_of_the_plain_function_on_the_same_stream(backend, maker):
    def value(x):
        return walk(maker(2), x, python_loop)

    generator, plain = maker(2), maker(2)
    f = gorg.value_and_grad(lambda x: walk(generator, x, gorg.fori_loop))
    found, slope = gorg.jit(f, backend=backend)(X)
    np.testing.assert_allclose(found, walk(plain, X, python_loop), rtol=1e-14)
    expected = [(value(X + d) - value(X - d)) / 2e-6 for d in np.eye(3) * 1e-6]
    np.testing.assert_allclose(slope, expected, rtol=1e-6)
    np.testing.assert_equal(state_of(generator), state_of(plain))


def test_no_other_parameter_has_a_derivative():
    g = np.random.default_rng(0)

    def looped(s):
        return gorg.fori_loop(0, 2, lambda i, total: total + g.gamma(s), 0.0)

    for f in (g.exponential, looped):
        with pytest.raises(NoDerivativeError, match="no derivative by its parameters"):
            gorg.grad(f)(1.5)
        with pytest.raises(NoDerivativeError, match="no derivative by its parameters"):
            gorg.jvp(f, (1.5,), (1.0,))
    slope = gorg.grad(lambda s: s * g.exponential(gorg.stop_gradient(s)))(1.5)
    assert slope == np.random.default_rng(0).exponential(1.5)


def test_vmap_is_a_loop_over_the_lanes(backend):
    def f(g, s):
        return g.normal(s, 1, 2) * g.random() + g.integers(9)

    generator, plain = np.random.default_rng(0), np.random.default_rng(0)
    found = gorg.jit(gorg.vmap(lambda s: f(generator, s)), backend=backend)(X)
    np.testing.assert_array_equal(found, [f(plain, s) for s in X])


def test_other_calls_are_left_alone():
    class Loaded(random.Random):
        def random(self):
            return 0.5

    for function in (len, np.sum, [].append, X.sum, dict, Loaded, Loaded().random):
        assert draws.drawn(function, (X,), {}, None) is NotImplemented
    program = (
        "import sys; from gorg.frontend.python.randomness import draws;"
        " draws.drawn(len, (), {}, None); draws.drawn([].pop, (), {}, None);"
        " assert not draws.is_generator(1) and 'numpy.random' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0

"""All code that an error or the manual offers is run on nodes, beside what it stands for."""

import ast
import inspect
import math
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.spatial
import scipy.special
import scipy.stats

import gorg
from gorg.diagnostics import advice, hints, slips

RANDOM = np.random.default_rng(0)
YEARS = np.linspace(2000, 2020, 30)
# These are nodes when the advice runs. `v` has ties, and values at, between and beyond `edges`.
DATA = {
    "v": np.array([0.0, 1.0, 1.0, -3.0, 4.0, 2.5, 9.0, 0.5]),
    "gaps": np.array([np.nan, np.inf, 1.0, -np.inf, 4.0, 0.0, 2.0]),
    "m": RANDOM.normal(size=(3, 4)),
    "tall": RANDOM.normal(size=(4, 2)),
    "t": RANDOM.normal(size=(2, 4, 3)),
    "hilbert": scipy.linalg.hilbert(6),
    "skew": np.eye(4) * 5 + RANDOM.uniform(size=(4, 4)),  # Its two triangles differ.
    "k": np.array([2, 0, 2, 1, 2, 0, 3, 3]),
    "some": np.array([5, -1, 0]),
    "picks": np.array([[1, 0], [3, 2], [0, 3]]),
    "s": np.array(-2.5),
    "edges": np.array([0.0, 1.0, 1.0, 2.5, 4.0]),
    "years": YEARS,
}
FIXED = {
    "np": np,
    "scipy": scipy,
    "math": math,
    "gorg": gorg,
    "f": lambda x: np.sum(x * x) + 1,
    "p": np.polynomial.Polynomial.fit(YEARS, np.sin(YEARS), 9),
    "masked": np.ma.array(np.arange(8.0), mask=np.arange(8) % 3 == 0),
    "sparse": scipy.sparse.eye_array(8, k=1).tocsr(),
}

# Each check is: names to set | code that cannot take a node | the code that its error offers.
# Where that assigns to a name, the original changes that array. A fourth part uses the result.
CHECKS = """
a = s; b = v | np.r_[a, b] | np.hstack([a, b])
a = v[:3]; b = m | np.c_[a, b] | np.column_stack([a, b])
x = m | np.apply_along_axis(f, 1, x) | gorg.vmap(f)(x)
x = m | np.vectorize(f)(x) | gorg.vmap(f)(x.ravel()).reshape(x.shape)
shape = (2, 3); value = some[0] | np.full(shape, value) | gorg.full(shape, value)
value = 0 | (masked * v).sum() | .filled(value) | (masked._ * v).sum()
x = v | sparse @ x | .toarray() | sparse._ @ x
x = years | p(x) | np.polyval(p.coef[::-1], np.polyval(p.mapparms()[::-1], x))
c = m[0]; x = v | np.polynomial.polynomial.polyval(x, c) | np.polyval(c[::-1], x)
array = np.eye(3); indices = some | np.take(array, indices) | gorg.asarray
    | np.take(_(array), indices)
y = m; x = edges[1:] | scipy.integrate.cumulative_trapezoid(y, x)
    | np.cumsum(np.diff(x) * (y[..., 1:] + y[..., :-1]) / 2, -1)
y = m; x = edges[1:] | scipy.integrate.trapezoid(y, x) | np.trapezoid(y, x)
x = v; xp = np.array([0, 1, 4.0]); fp = m[0, :3]
    | scipy.interpolate.interp1d(xp, fp, bounds_error=False)(x)
    | np.interp(x, xp, fp, np.nan, np.nan)
a = skew; lower = False | np.triu(scipy.linalg.cho_factor(a, lower)[0])
    | (np.linalg.cholesky(a, upper=not lower), lower) | _[0]
factor = skew; lower = False; b = tall | scipy.linalg.cho_solve((factor, lower), b)
    | gorg.linalg.cho_solve((factor, lower), b)
a = skew; lower = False | scipy.linalg.cholesky(a, lower) | np.linalg.cholesky(a, upper=not lower)
a = hilbert; lower = True | scipy.linalg.cholesky(a, lower) | np.linalg.cholesky(a, upper=not lower)
a = hilbert | scipy.linalg.det(a) | np.linalg.det(a)
a = skew | abs(scipy.linalg.eigh(a)[1]) | np.linalg.eigh(a) | abs(_[1])
a = skew | scipy.linalg.eigvalsh(a) | np.linalg.eigvalsh(a)
a = tall; b = v[:4] | scipy.linalg.lstsq(a, b)[0] | np.linalg.lstsq(a, b) | _[0]
a = tall | scipy.linalg.pinv(a) | np.linalg.pinv(a, rtol=None)
a = tall | scipy.linalg.qr(a)[0] | np.linalg.qr(a, 'complete') | _[0]
a = tall | abs(scipy.linalg.svd(a)[2]) | np.linalg.svd(a) | abs(_[2])
a = tall | scipy.linalg.svdvals(a) | np.linalg.svdvals(a)
a = hilbert | scipy.linalg.inv(a) | np.linalg.inv(a)
a = t | scipy.linalg.norm(a) | np.linalg.norm(a)
a = hilbert; b = v[:6] | scipy.linalg.solve(a, b) | np.linalg.solve(a, b)
a = skew; b = tall; trans = 1; lower = False | scipy.linalg.solve_triangular(a, b, trans, lower)
    | gorg.linalg.solve_triangular(a, b, trans, lower)
a = v; b = m[0]; mode = "same" | scipy.signal.convolve(a, b, mode) | np.convolve(a, b, mode)
a = m + 1e8; b = skew + 1e8 | scipy.spatial.distance.cdist(a, b)
    | np.linalg.norm(a[:, None] - b, axis=-1)
x = tall + 1e8 | scipy.spatial.distance.pdist(x)
    | np.linalg.norm(x[:, None] - x, axis=-1)[np.triu_indices(len(x), 1)]
n = 3 * some | scipy.special.factorial(n).astype(int)
    | np.where(n < 0, 0, scipy.special.gamma(n + 1.0)) | _.astype(int)
x = 1000 * m; axis = 0 | scipy.special.log_softmax(x, axis) | gorg.nn.log_softmax(x, axis)
x = 1000 * m; axis = None | scipy.special.logsumexp(x, axis) | gorg.logsumexp(x, axis)
x = 100 * m; axis = 0 | scipy.special.softmax(x, axis) | gorg.nn.softmax(x, axis)
x = abs(m) | scipy.special.polygamma(1, x) | gorg.grad(lambda x: gorg.digamma(x).sum())(x)
x = v; mask = x > 1; other = 0 | np.where(mask, np.positive(x, where=mask, out=None), other)
    | np.where(mask, x, other)
x = k | np.einsum("i,i", x, x, dtype=float) | .astype | x._(float) @ x
a = np.ones(8); b = v | a += b | a = a + b
array = np.arange(8.0); index = some | array[index] | gorg.asarray | _(array)[index]
a = s; b = v[0] | np.array([[a, b]]) | gorg.asarray | _([[a, b]])
x = s | math.exp(x) | np.exp | _(x)
a = s; b = v[0]; condition = a > b | a if condition else b | gorg.where(condition, a, b)
"""
ROWS = [
    [part.strip() for part in line.split(" | ")]
    for line in re.sub(r"\n +", " ", CHECKS.strip()).splitlines()
]

# The same, where the original is no error of gorg's, or is another library's: what it would give.
STANDS_FOR = [
    ("x = v; shape = (2, 4)", "x.view().reshape(shape)", ".reshape(shape)", "x._"),
    ("x = m; dtype = int", "x.astype(int)", ".astype(dtype)", "x._"),
    ("x = t; axes = (1, 2, 0)", "np.permute_dims(x, axes)", ".transpose(*axes)", "x._"),
    ("x = m; axis = -1", "x[..., None]", "gorg.expand_dims(x, axis)"),
    ("x = m; loss = f(x)", "2 * x", "gorg.gradients(loss, x)"),
    ("x = m", "x", "gorg.stop_gradient(x)", "gorg.gradients((x * _).sum(), x)"),
    ("x = m", "len(x)", "x.shape[0]"),
    (
        "result = s; variable = gorg.variable(0.0); value = 2 * s",
        "s",
        "gorg.with_updates(result, {variable: value})",
    ),
    ("a = c = 1; b = d = v", "v > 1", "(a < b) & (c < d)"),
    ("a = d = 1; b = c = v", "v != 1", "(a < b) | (c < d)"),
]
# Names that advice points to, with no code around them. Other tests are about what they do.
POINTERS = [
    *["gorg.Op", "gorg.cond", "gorg.evaluate", "gorg.grad", "gorg.jit", "gorg.vmap"],
    *["gorg.scan", "gorg.while_loop", "gorg.asarray", "np.where", "np.log", "np.c_"],
    *["scipy.special.gammaln", ".to_numpy()", "examples/ode_fit.py"],
    "np.linalg.solve",
]


def executed(code, names):
    """The value of an expression, or None for a statement."""
    is_expression = isinstance(ast.parse(code).body[-1], ast.Expr)
    return eval(compile(code, "<advice>", "eval" if is_expression else "exec"), names)


def outcome(setup, code, changed, data):
    names = FIXED | data
    exec(setup, names)
    value = executed(code, names)
    return names[changed] if changed else value


def assert_stands_for(setup, original, offered, use="_"):
    code = use.replace("._", offered) if "._" in use else use.replace("_", offered)
    changed = re.match(r"(?:(\w+) = )?", code)[1]
    with warnings.catch_warnings(action="ignore"):
        expected = outcome(setup, original, changed, gorg.tree.map(np.copy, DATA))
    built = outcome(setup, code, changed, gorg.tree.map(gorg.constant, DATA))
    actual = gorg.evaluate(built)
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), 1e-8, 1e-300)


def error_for(setup, original):
    """In a graph that is built by hand."""
    with pytest.raises(gorg.GorgError) as caught:
        outcome(setup, original, None, gorg.tree.map(gorg.constant, DATA))
    return str(caught.value)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[1])
def test_what_an_error_offers_does_what_was_refused(row):
    assert row[2] in error_for(row[0], row[1])
    assert_stands_for(*row)


def assigned(a, x):
    a[1:] = x[1:]
    a += x
    return a


@pytest.mark.parametrize(
    "f",
    [
        assigned,
        lambda a, x: np.add(a, x, out=a),
        lambda a, x: a[x.argmax()],
        lambda a, x: a.dot(x),
        lambda a, x: np.array([x[0], x[3]]),
        lambda a, x: math.hypot(x[3], x[4]),
        lambda a, x: max(x) if any(x > 0) else 0.0,
    ],
)
def test_where_an_error_offers_jit_that_takes_the_code_as_it_is(f):
    with pytest.raises(gorg.TypeCheckError, match=r"a function for gorg\.jit"):
        f(np.arange(8.0), gorg.constant(DATA["v"]))
    actual = gorg.jit(lambda x: f(np.arange(8.0), x), backend="numpy")(DATA["v"])
    np.testing.assert_array_equal(actual, f(np.arange(8.0), DATA["v"]))


def test_under_jit_an_error_does_not_offer_jit():
    with pytest.raises(gorg.TypeCheckError, match="has no source") as caught:
        gorg.jit(eval("lambda x: x if x > 0 else 0"))(np.array(1.0))
    assert "gorg.jit" not in str(caught.value)


def test_a_library_gets_the_same_advice_under_jit():
    with pytest.raises(gorg.TypeCheckError, match=r"write np\.polyval\(p\.coef"):
        gorg.jit(lambda x: FIXED["p"](x))(YEARS)


@pytest.mark.parametrize("row", STANDS_FOR, ids=lambda row: row[2])
def test_other_advice(row):
    assert_stands_for(*row)


@pytest.mark.parametrize(
    "code",
    [
        "np.add.reduceat(v, [0, 3])",
        "np.i0(v)",
    ],
)
def test_what_has_no_sound_replacement_is_offered_none(code):
    message = error_for("", code)
    assert "gorg.Op" in message
    assert "write" not in message


@pytest.mark.parametrize("name", advice.DISTRIBUTIONS)
def test_distributions_inside_and_outside_their_support(name):
    points = np.array([-40, -1, 0, 1e-9, 0.3, 1, 2.5, 5, 6, 300])
    values = {"x": points, "k": points, "q": np.array([0, 1e-200, 0.3, 1]), "n": 5, "p": 0.4}
    values |= {"a": 1.5, "b": 2.5, "s": 0.8, "df": 3.5, "mu": 2.2, "loc": -0.2, "scale": 1.7}
    if name.startswith("multivariate"):
        values = {"x": DATA["m"][:2, :2], "mean": np.ones(2), "cov": np.eye(2) + 0.5}
    formula = compile(advice.DISTRIBUTIONS[name], name, "eval")
    used = {key: value for key, value in values.items() if key in formula.co_names}
    nodes = gorg.tree.map(gorg.constant, used)
    actual = gorg.evaluate(eval(formula, vars(scipy.special) | {"np": np} | nodes))
    np.testing.assert_allclose(actual, eval(f"scipy.stats.{name}")(**used), 1e-12, 1e-300)


def unchecked_code(text):
    """What looks like code in a piece of advice, once all that is checked has been taken out."""
    checked = [row[2] for row in (*ROWS, *STANDS_FOR)] + [*advice.DISTRIBUTIONS.values()]
    for code in sorted(checked, key=len, reverse=True) + POINTERS:
        text = re.sub(re.escape(code) + r"(?![\w(\[]|\.\w)", "", text)
    return re.findall(r"\b(?:np|gorg|scipy)\.\w+|\.\w+[(\[]| @ ", text)


def sentences_in(module):
    """Its strings that are neither docstrings nor parts of an f-string or a formula."""
    tree = ast.parse(inspect.getsource(module))
    wholes = (x for x in ast.walk(tree) if isinstance(x, ast.Expr | ast.JoinedStr))
    skipped = {part for whole in wholes for part in ast.iter_child_nodes(whole)}
    strings = (x for x in ast.walk(tree) if isinstance(x, ast.Constant) and x not in skipped)
    found = (x.value for x in strings if isinstance(x.value, str) and " " in x.value)
    return [text for text in found if text not in advice._FORMULAS.values()]


def test_no_advice_is_without_a_check():
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
    table = page.partition("| Cannot take a node | Write |")[2].partition("\n\n")[0]
    texts = [line.split(" | ")[1] for line in table.splitlines()[2:]]
    texts += [text for module in (advice, hints) for text in sentences_in(module)]
    texts += advice._INSTEAD.values()
    texts += [text for name, text in slips._INSTEAD.items() if name != "backward"]
    assert {text: unchecked_code(text) for text in texts if unchecked_code(text)} == {}


def test_no_function_borrows_the_check_of_another():
    originals = " ".join(row[1] for row in ROWS)
    by_syntax = {"AxisConcatenator", "CClass", "RClass", "ma.MaskedArray", "scipy.sparse"}
    by_syntax.add("polynomial.Polynomial")
    for name, text in advice._INSTEAD.items():
        if name not in by_syntax and re.search(r"\w\(\w", text):
            assert f".{name.rpartition('.')[2]}(" in originals, name


def test_advice_for_backward_trains():
    w, optimizer = gorg.variable(1.0), gorg.optim.SGD(0.25)
    code = re.match(r"write (.*?\)),? or ", slips._INSTEAD["backward"])[1]
    step = gorg.jit(lambda: eval(code, {"gorg": gorg, "optimizer": optimizer, "loss": w * w}))
    assert [step(), step()] == [1, 0.25]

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
x = v; mask = x > 1; values = -v | np.copyto(x, values, where=mask)
    | x = np.where(mask, values, x)
x = m; mask = x > 0; values = s | np.putmask(x, mask, values) | x = np.where(mask, values, x)
x = v; mask = x > 0; values = m[0, :3] | np.place(x, mask, values)
    | x = np.where(mask, values[(np.cumsum(mask) - 1) % values.size], x)
x = m; index = some; values = v[2:5] | np.put(x, index, values)
    | x = gorg.asarray(x).ravel().at[index].set(values).reshape(x.shape)
x = m; indices = picks; values = tall[:3] | np.put_along_axis(x, indices, values, 1)
    | x = gorg.asarray(x).at[np.arange(len(x))[:, None], indices].set(values)
a = s; b = v | np.r_[a, b] | np.hstack([a, b])
a = v[:3]; b = m | np.c_[a, b] | np.column_stack([a, b])
x = np.ones(4); index = k; values = v | np.add.at(x, index, values)
    | x = gorg.asarray(x).at[index].add(values)
x = m | np.apply_along_axis(f, 1, x) | gorg.vmap(f)(x)
x = m | np.vectorize(f)(x) | gorg.vmap(f)(x.ravel()).reshape(x.shape)
x = tall; value = np.nan | np.fill_diagonal(x, value)
    | x = np.where(gorg.eye(*x.shape, dtype=bool), value, x)
shape = (2, 3); value = some[0] | np.full(shape, value) | gorg.full(shape, value)
x = np.arange(3); value = s | np.full_like(x, value) | gorg.full_like(x, value)
x = np.arange(3); value = s | x.fill(value) | x = gorg.full_like(x, value)
x = k; value = s | x.fill(value) | x = np.full_like(x, value)
value = 0 | (masked * v).sum() | .filled(value) | (masked._ * v).sum()
x = v | sparse @ x | .toarray() | sparse._ @ x
x = years | p(x) | np.polyval(p.coef[::-1], np.polyval(p.mapparms()[::-1], x))
c = m[0]; x = v | np.polynomial.polynomial.polyval(x, c) | np.polyval(c[::-1], x)
array = np.eye(3); indices = some; axis = None | np.take(array, indices, axis)
    | gorg.take(array, indices, axis)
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
array = np.ones((2, 3, 4)); node = t | array.dot(node) | np.dot(array, node)
array = np.ones(8); x = v | array += x | array = array + x
a = np.ones(8); b = v
    | a += b + 0 * b + 0 * b + 0 * b + 0 * b + 0 * b + 0 * b + 0 * b | a = a + b
array = np.ones(8); index = slice(2, 5); values = m[0, :3] | array[index] = values
    | array = gorg.asarray(array).at[index].set(values)
array = np.ones(8); values = s | array[1] += values | .add(values)
    | array = gorg.asarray(array).at[1]._
array = np.zeros(2) | array[0] = array[1] = s | np.stack | array = _([s, s])
x = v; index = some; values = s | x[index] = values | x = x.at[index].set(values)
array = np.arange(8.0); index = some | array[index] | gorg.asarray(array)[index]
a = s; b = v[0] | np.array([[a, b]]) | gorg.asarray([[a, b]])
x = v | np.asarray(x) | gorg.asarray(x)
x = gaps | x.sort() | x = np.sort(x)
x = gaps | x.tolist() | list(node) | (lambda node: _)(x)
loc = s; scale = 2; noise = np.random.default_rng(0).normal()
    | np.random.default_rng(0).normal(loc, scale) | loc + scale * noise
x = v | all(x > 0) | np.all | _(x > 0)
x = v | any(x > 0) | np.any | _(x > 0)
a = s; b = 0 | max(a, b) | np.maximum(a, b)
a = s; b = 0 | min(a, b) | np.minimum(a, b)
x = v | max(x) | np.max(x)
x = v | min(x) | np.min(x)
x = v[5] | round(x) | np.round | _(x)
x = v | sorted(x) | np.sort | _(x)
x = s | int(x) | .astype(int) | x._
x = s / 3 | np.float32(x) | .astype(np.float32) | x._
x = v[4]; base = 8 | math.log(x, base) | np.log(x) / np.log(base)
coordinates = [s, s, s] | math.hypot(s, s, s) | np.linalg.norm(np.stack(coordinates))
a = s; b = v[0]; condition = a > b | a if condition else b | gorg.where(condition, a, b)
x = m | np.array(x.flat) | .ravel() | x._
x = v; shape = (2, 4) | x.view().reshape(shape) | .reshape(shape) | x._
"""
ROWS = [
    [part.strip() for part in line.split(" | ")]
    for line in re.sub(r"\n +", " ", CHECKS.strip()).splitlines()
]

# The same, where the original is no error of gorg's, or is another library's: what it would give.
STANDS_FOR = [
    ("a = s; b = v[0]", "np.array([a, b])", "np.stack([a, b])"),
    ("a = s; b = v[0]", "a if a > b else b", "np.where(a > b, a, b)"),
    ("x = gaps", "x[x > 0].sum()", "np.where(x > 0, x, 0).sum()"),
    ("x = s", "math.exp(x)", "np.exp(x)"),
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
    *["gorg.Op", "gorg.cond", "gorg.debug_print", "gorg.evaluate", "gorg.grad", "gorg.random"],
    *["gorg.scan", "gorg.while_loop", "gorg.asarray", "np.where", "np.log", "np.c_"],
    *["scipy.special.gammaln", ".to_numpy()", ".item()", "examples/ode_fit.py"],
    *["gorg.fori_loop", "gorg.log", "np.sqrt"],
]


def executed(code, names, path="<advice>"):
    """The value of an expression, or None for a statement."""
    is_expression = isinstance(ast.parse(code).body[-1], ast.Expr)
    return eval(compile(code, path, "eval" if is_expression else "exec"), names)


def outcome(setup, code, changed, data, path="<advice>"):
    names = FIXED | data
    exec(setup, names)
    value = executed(code, names, path)
    return names[changed] if changed else value


def assert_stands_for(setup, original, offered, use="_"):
    code = use.replace("._", offered) if "._" in use else use.replace("_", offered)
    changed = re.match(r"(?:(\w+) = )?", code)[1]
    with warnings.catch_warnings(action="ignore"):
        expected = outcome(setup, original, changed, gorg.tree.map(np.copy, DATA))
    actual = gorg.jit(lambda data: outcome(setup, code, changed, data), backend="numpy")(DATA)
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), 1e-8, 1e-300)


def error_for(setup, original, folder):
    (path := folder / "model.py").write_text(original)
    with pytest.raises((gorg.GorgError, AttributeError)) as caught:
        gorg.jit(lambda data: outcome(setup, original, None, data, path), backend="numpy")(DATA)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[1])
def test_what_an_error_offers_does_what_was_refused(row, tmp_path):
    assert row[2] in error_for(row[0], row[1], tmp_path)
    assert_stands_for(*row)


@pytest.mark.parametrize("row", STANDS_FOR, ids=lambda row: row[2])
def test_other_advice(row):
    assert_stands_for(*row)


@pytest.mark.parametrize("name", advice._MATH)
def test_advice_for_the_math_module(name, tmp_path):
    function, offered = getattr(math, name), advice._MATH[name]
    count = eval(offered, FIXED).nin if not offered.startswith("gorg.") else 1
    assert f"write {offered}" in error_for("", f"math.{name}({', '.join('s' * count)})", tmp_path)
    checked = 0
    for x in (-2.5, -0.5, 0.0, 0.75, 1.0, 5.0):
        operands = (x, -2.0)[:count]
        try:
            expected = function(*operands)
        except ValueError:  # It is outside the domain.
            continue
        actual = gorg.evaluate(eval(offered, FIXED)(*map(gorg.constant, operands)))
        assert actual == pytest.approx(expected, rel=1e-14)
        checked += 1
    assert checked


@pytest.mark.parametrize(
    "code",
    [
        "math.remainder(s, 2)",
        "math.comb(k[0], 2)",
        "np.add.reduceat(v, [0, 3])",
        "np.linalg.lstsq(tall, v[:4])",
        "np.linalg.pinv(tall)",
        "np.polyfit(v, v, 2)",
        "scipy.linalg.lstsq(tall, v[:4])",
    ],
)
def test_what_has_no_sound_replacement_is_offered_none(code, tmp_path):
    message = error_for("", code, tmp_path)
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
    for code in sorted([*checked, *advice._MATH.values()], key=len, reverse=True) + POINTERS:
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

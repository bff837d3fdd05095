"""A labelled array gives its library's answer, or is refused with the name of a conversion."""

import copy
import linecache
import re
import warnings

import numpy as np
import pytest

import gorg

V = np.array([0.5, -1.0, 2.0])
CONVERSION = r"to_numpy\(\)|\.filled\(|np\.asarray"


def _split(texts):
    return [x.strip() for line in texts.splitlines() for x in line.split(";") if x.strip()]


def _function(parameters, text, **captured):
    """Statements are parted by `|>`, and the last is the result."""
    *statements, result = (x.strip() for x in text.split("|>"))
    body = "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    source = f"def f({parameters}):\n{body}"
    name = f"<{parameters}: {text}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = {"np": np, "gorg": gorg, "__name__": "cases", **captured}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


def _ways(text, values):
    """With the values as arguments, and captured. `v` and `w` are arguments both times."""
    used = {name: x for name, x in values.items() if re.search(rf"\b{name}\b", text)}
    yield _function(", ".join(["v", "w", *used]), text), (V, 1.5, *used.values())
    yield _function("v, w", text, **used), (V, 1.5)


def _same(f, args, compiled=None):
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(f(*copy.deepcopy(args)))
    found = (compiled or gorg.jit(f, backend="numpy"))(*args)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-6, strict=True)


def _refused(f, args):
    with pytest.raises(gorg.GorgError, match=CONVERSION):
        gorg.jit(f, backend="numpy")(*args)


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def tables(pd):
    return {
        "s": pd.Series([1.0, 4, 2]),
        "a": pd.Series([1.0, 2, 5], list("xyz")),
        "b": pd.Series([3.0, 1, 2], list("xyz")),
        "c": pd.Series([3.0, 1, 2], list("zyx")),
        "k": pd.Series([1.0, 2, 5], [2, 0, 1]),
        "n": pd.Series([1.0, np.nan, 2]),
        "i": pd.Series([1, 0, 2]),
        "h": pd.Series(np.float32([1, 2, 3])),
        "one": pd.Series([1.0]),
        "d": pd.DataFrame({"x": [1.0, 2, 4], "y": [3.0, 5, 4]}, [7, 8, 9]),
        "e": pd.DataFrame([[1.0, 2], [3, 5]]),
        "mixed": pd.DataFrame({"x": [1.0, 2, 4], "y": [3, 5, 4]}),
        "worded": pd.DataFrame({"x": [1.0, 2, 4], "y": list("abc")}),
        "nullable": pd.Series([1, 2, 3], dtype="Int64"),
        "missing": pd.Series([1, None, 3], dtype="Int64"),
        "category": pd.Series([1, 2, 3], dtype="category"),
        "dates": pd.Series(pd.date_range("2020", periods=3)),
    }


PANDAS_RIGHT = """
s * w + v; v - s; (a * w - b).sum(); np.exp(a * w) / b; a @ v; v @ a; (a * w) @ b; a.dot(v)
np.dot(a * w, c); (a * w).values - c.values; (a * w).to_numpy().std(); np.asarray(n * w).sum()
(s * w).std(); np.std(s * w); (s * w).var(ddof=0); np.mean(s * v); (s * w).cumsum()
(s * w).median()
(n * w).sum(skipna=False); np.nansum(n * w); n * w; np.median(n * w); np.where(a > w, a, c)
(s * w)[1]; (k * w).iloc[0]; (a * w).iloc[-1]; (a * w)[1:] + b[1:]; (s * w)[:2] + s[:2]
a[a > w].sum()
np.diff(a * w); np.concatenate([a * w, c]); np.array([a * w, c]); np.stack([a, v]).std(); v[i]
(d * w).sum(); (d * w).mean(axis=1); np.mean(d * w); (d * w - d.mean()) / (d * w).std(); (e * w)[0]
d["x"] * w + d.y; (d.x * w).std(); d @ v[:2]; (d @ v[:2] - d.y).std(); d[["y", "x"]].values * w
(d * w).T @ v; (d * w).iloc[1]; d.iloc[:, 1] * w; d.values.sum() * w; len(d) * w; d.shape[1] * w
mixed["y"] * v.argmax(); worded.x * w; h * v.sum(); h * w; i * v.argmax() // 2; abs(-s * w)
sum(a * w)
(s * w).clip(2, 3); np.clip(s * w, 2, 3).std(); np.round(s * w).std(); (s * w).astype(int)
max(a * w)
np.maximum(a, w).std(); np.linalg.norm(a * w); (s > w).any(); ((s > w) & (s < 3)).sum()
np.argmax(a * w)
nullable.to_numpy() * w; np.asarray(category) * w; isinstance(s * w, np.ndarray)
np.zeros_like(a) + v
r = s * w |> q = r |> r += 1 |> q.std(); r = v * 2 |> r[:] = c |> r; r = 0 |> r += a * w |> r.std()
r = s * w |> for _ in range(100): r = r * 0.99 + s |> r.std(); (s * w if w > 1 else s).std()
t = 0.0 |> for x in a * w: t += x |> t; t = 0.0 |> for j in range(len(s)): t += s[j] * w |> t
t = 0.0 |> for x, y in zip(a, v): t += x * y |> t; r = v * 2 |> r += c |> r
r = s * 2 |> for _ in range(50): r += 1 |> r * w
r = v * 2 |> r += s |> r.std(); r = np.zeros(3) |> for _ in range(100): r += s * w |> r.std()
"""
PANDAS_REFUSED = """
a * w - c; (a * w) @ c; np.add(a * w, c); a * w + s; s * w + one; (a * w)[c > 1]
r = s * w |> r[1:] - r[:-1]; (n * w).sum(); np.sum(n * w); np.mean(n * v); (n * w).cumsum()
(n * w).max()
np.log(s - w).sum(); np.argmax(n * w); (d * w)[1:] + d; d * w + s; list(d * w); (s * w).shift(1)
1 in s * w; np.flip(s * w) + s; s[s > w] + s; v.argmax() // i; nullable * w; missing * w
category * w
dates * w; r = s * w |> r[0] = 1 |> r; (s * w).iloc[::-1] + s; (d @ v[:2]) + s; s[v.argmin() - 2]
"""
WRITES = "s[0] = w; s[0] = 2; t = s |> t += 1; t = s |> t *= v; s.iloc[0] = 2; d['x'] = v"


@pytest.mark.peer
@pytest.mark.parametrize("text", _split(PANDAS_RIGHT))
def test_it_gives_what_pandas_does(tables, text):
    for f, args in _ways(text, tables):
        _same(f, args)


@pytest.mark.peer
@pytest.mark.parametrize("text", _split(PANDAS_REFUSED))
def test_what_pandas_does_otherwise_is_refused(tables, text):
    for f, args in _ways(text, tables):
        _refused(f, args)


@pytest.mark.peer
@pytest.mark.parametrize(
    "text",
    _split(WRITES),
)
def test_a_write_is_refused(tables, text):
    before = copy.deepcopy(tables)
    for f, args in _ways(f"{text} |> w", tables):
        _refused(f, args)
    assert all(tables[name].equals(before[name]) for name in tables)


@pytest.mark.peer
def test_each_call_is_checked_and_a_new_index_needs_no_compile(pd):
    def f(a, b):
        return (a - b).sum()

    compiled = gorg.jit(f)
    for index in [3, 1, 2], [5, 6, 4], list("abc"):
        _same(f, (pd.Series(V, index), pd.Series(2 * V, index)), compiled)
    assert compiled.compile_count == 1
    for _ in range(3):
        _same(f, (V, V * np.nan), compiled)
    for b in pd.Series(V, list("cba")), pd.Series(V * np.nan, list("abc")):
        with pytest.raises(gorg.GorgError, match=CONVERSION):
            compiled(pd.Series(V, list("abc")), b)


@pytest.mark.peer
def test_an_argument_is_compared_with_a_captured_series_at_each_call(tables):
    b = tables["b"]

    def f(a):
        return a - b

    compiled = gorg.jit(f, backend="numpy")
    _same(f, (tables["a"],), compiled)
    b.iloc[0] = 10.0
    _same(f, (tables["a"],), compiled)
    with pytest.raises(gorg.GorgError, match=CONVERSION):
        compiled(tables["c"])


@pytest.mark.peer
@pytest.mark.parametrize("text", ["(s * v).std()", "(v - s).std()", "np.add(s, v).std()"])
def test_a_function_with_no_source(tables, text):
    _same(eval(f"lambda v: {text}", {"np": np, **tables}), (V,))
    _same(eval(f"lambda v, s: {text}"), (V, tables["s"]))


@pytest.mark.peer
def test_a_label_is_no_position(tables):
    argument, captured = _ways("(k * w)[0]", tables)
    _refused(*argument)
    _same(*captured)


@pytest.mark.peer
def test_a_signature_converts(tables):
    f = gorg.jit(lambda a, c: (a - c).std(), signature="f64[n] -> f64[n] -> f64[]")
    assert f(tables["a"], tables["c"]) == pytest.approx(np.std([-2, 1, 3]))


@pytest.mark.peer
@pytest.mark.parametrize("wrap", [gorg.jit, lambda f: f])
def test_transforms(tables, wrap):
    s, n, d = tables["s"], tables["n"], tables["d"]
    slope = (s - s.mean()) / (2 * s.std())
    np.testing.assert_allclose(wrap(gorg.grad(lambda x: x.std()))(s), slope)
    assert wrap(gorg.grad(lambda w, x: (x * w).std()))(2.0, s) == pytest.approx(s.std())
    along = wrap(lambda x: gorg.jvp(lambda x: x.std(), (x,), (V,))[1])(s)
    assert along == pytest.approx(slope @ V)
    found = wrap(gorg.vmap(lambda w, x: (x * w).std(), (0, None)))(V, s)
    np.testing.assert_allclose(found, abs(V) * s.std())
    np.testing.assert_allclose(wrap(gorg.vmap(lambda row: row @ V[:2]))(d), d @ V[:2])
    for f, argument in [
        (gorg.grad(lambda x: x.sum()), n),
        (gorg.grad(lambda w: (n * w).sum()), 1.0),
        (gorg.vmap(lambda w: (n * w).sum()), V),
        (lambda x: gorg.jvp(np.sum, (x,), (V,)), n),
    ]:
        with pytest.raises(gorg.GorgError, match=CONVERSION):
            wrap(f)(argument)


@pytest.mark.peer
def test_layers_and_functions_of_gorg_take_the_elements(tables):
    layer = gorg.nn.Linear(2, 1, dtype=np.float64)
    f = gorg.jit(lambda d, s: gorg.sum(layer(d)) + gorg.std(s))
    assert f(tables["d"], tables["s"]) == f(tables["d"].to_numpy(), tables["s"].to_numpy())


class Angles(np.ndarray):
    def __add__(self, other):
        return np.asarray(np.add(self, other)) % 2


class Tagged(np.ndarray):
    tag = "with nothing else of its own"


ARRAYS = {
    "m": np.ma.array([1.0, 4, 0]),
    "h": np.ma.array(np.float32([1, 2])),
    "angles": np.arange(3.0).view(Angles),
    "tagged": np.arange(3.0).view(Tagged),
}
ARRAYS_RIGHT = """
m * w + v; v * m; np.sqrt(m * w).sum(); (m / w).std(); np.log(m + w)[1:]; m @ v; (m * w)[0]; h * w
(m * w).filled(0); np.asarray(m) * w; (m * w).reshape(3, 1).sum(0); np.concatenate([m * w, v])
np.asarray(angles) + w; tagged + w
"""
ARRAYS_REFUSED = """
np.log(m * w).sum(); np.sqrt(m - w); w / m; v // m; (m - w) ** 0.5; np.log((m * w)[1:]); angles + w
np.log(np.concatenate([m * w, v])); (angles * w) + 1
"""


@pytest.mark.parametrize("text", _split(ARRAYS_RIGHT))
def test_a_subclass_gives_what_numpy_does(text):
    for f, args in _ways(text, ARRAYS):
        _same(f, args)


@pytest.mark.parametrize("text", _split(ARRAYS_REFUSED))
def test_a_mask_or_an_operator_of_its_own_is_refused(text):
    for f, args in _ways(text, ARRAYS):
        _refused(f, args)

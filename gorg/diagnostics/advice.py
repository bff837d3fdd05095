"""What to write in place of code that cannot take a node.

That is a library's code, or Python's own where no hook sees it: in a graph that is built by hand,
and in a function with no source. The tests run all code that is offered here beside the original.
Where it stands for only some uses of a function, the advice says which.
"""

from __future__ import annotations

import ast
import inspect
from typing import Any

from gorg.diagnostics import layout
from gorg.errors import TypeCheckError
from gorg.graph import hooks, places, scope
from gorg.support import frames, source
from gorg.support.origins import Origin

_OWN_OP = "a gorg.Op can call it on the host, with the derivative that you give"
_LINE = "to join vectors and numbers, write np.hstack([a, b]); for np.c_, np.column_stack([a, b])"
_NO_VALUE = "a node has no value while the graph is being built"
_STEPS = "write its steps as a loop, which has a gradient"

# By the name of a function of NumPy's, or else by the name in SciPy's subpackage.
_INSTEAD = {
    **dict.fromkeys(["AxisConcatenator", "CClass", "RClass"], _LINE),
    "apply_along_axis": "for axis 1 of a matrix, write gorg.vmap(f)(x)",
    "full": "write gorg.full(shape, value)",
    "ma.MaskedArray": "use .filled(value), and np.where for what is masked",
    "pandas.core": "convert it first, with .to_numpy()",
    "polynomial.Polynomial": "write np.polyval(p.coef[::-1], np.polyval(p.mapparms()[::-1], x))",
    "polynomial.polyval": "write np.polyval(c[::-1], x)",
    "vectorize": "write gorg.vmap(f)(x.ravel()).reshape(x.shape)",
    "scipy.integrate.cumulative_trapezoid": "along the last axis,"
    " write np.cumsum(np.diff(x) * (y[..., 1:] + y[..., :-1]) / 2, -1)",
    "scipy.integrate.odeint": _STEPS,
    "scipy.integrate.solve_ivp": _STEPS,
    "scipy.integrate.trapezoid": "write np.trapezoid(y, x)",
    "scipy.interpolate.interp1d": "for straight lines, where xp increases,"
    " write np.interp(x, xp, fp, np.nan, np.nan)",
    "scipy.linalg.cho_factor": "write (np.linalg.cholesky(a, upper=not lower), lower)",
    "scipy.linalg.cho_solve": "write gorg.linalg.cho_solve((factor, lower), b)",
    "scipy.linalg.cholesky": "write np.linalg.cholesky(a, upper=not lower)",
    "scipy.linalg.det": "write np.linalg.det(a)",
    "scipy.linalg.eigh": "for one matrix, write np.linalg.eigh(a)",
    "scipy.linalg.eigvalsh": "for one matrix, write np.linalg.eigvalsh(a)",
    "scipy.linalg.inv": "write np.linalg.inv(a)",
    "scipy.linalg.lstsq": "write np.linalg.lstsq(a, b)",
    "scipy.linalg.norm": "write np.linalg.norm(a)",
    "scipy.linalg.pinv": "write np.linalg.pinv(a, rtol=None)",
    "scipy.linalg.qr": "write np.linalg.qr(a, 'complete')",
    "scipy.linalg.solve": "write np.linalg.solve(a, b)",
    "scipy.linalg.solve_triangular": "write gorg.linalg.solve_triangular(a, b, trans, lower)",
    "scipy.linalg.svd": "write np.linalg.svd(a)",
    "scipy.linalg.svdvals": "write np.linalg.svdvals(a)",
    "scipy.signal.convolve": "for vectors, of which b is no longer, write np.convolve(a, b, mode)",
    "scipy.sparse": "make the matrix dense, with .toarray()",
    "scipy.spatial.cdist": "for Euclid's distance, write np.linalg.norm(a[:, None] - b, axis=-1)",
    "scipy.spatial.pdist": "for Euclid's distance,"
    " write np.linalg.norm(x[:, None] - x, axis=-1)[np.triu_indices(len(x), 1)]",
    "scipy.special.factorial": "write np.where(n < 0, 0, scipy.special.gamma(n + 1.0))",
    "scipy.special.log_softmax": "for one axis, write gorg.nn.log_softmax(x, axis)",
    "scipy.special.logsumexp": "write gorg.logsumexp(x, axis)",
    "scipy.special.polygamma": "for order 1, write gorg.grad(lambda x: gorg.digamma(x).sum())(x)",
    "scipy.special.softmax": "for one axis, write gorg.nn.softmax(x, axis)",
}

_FORMULAS = {
    "bernoulli.logpmf": "xlogy(k, p) + xlog1py(1 - k, -p)",
    "beta.logpdf": "xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)",
    "binom.logpmf": "xlogy(k, p) + xlog1py(n - k, -p) - betaln(k + 1, n - k + 1) - np.log1p(n)",
    "cauchy.logpdf": "-np.log1p(((x - loc) / scale)**2) - np.log(np.pi * scale)",
    "expon.logpdf": "-x / scale - np.log(scale)",
    "gamma.logpdf": "xlogy(a - 1, x) - x / scale - gammaln(a) - a * np.log(scale)",
    "laplace.logpdf": "-abs(x - loc) / scale - np.log(2 * scale)",
    "lognorm.logpdf": "-(np.log(x / scale) / s)**2 / 2 - np.log(x * s * np.sqrt(2 * np.pi))",
    "multivariate_normal.logpdf": "-(np.vecdot(x - mean, np.linalg.solve(cov, (x - mean).T).T)"
    " + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2",
    "nbinom.logpmf": "n * np.log(p) + xlog1py(k, -p) - betaln(n, k + 1) - np.log(n + k)",
    "norm.cdf": "ndtr((x - loc) / scale)",
    "norm.logcdf": "log_ndtr((x - loc) / scale)",
    "norm.logpdf": "-((x - loc) / scale)**2 / 2 - np.log(scale * np.sqrt(2 * np.pi))",
    "norm.logsf": "log_ndtr((loc - x) / scale)",
    "norm.ppf": "loc + scale * ndtri(q)",
    "norm.sf": "ndtr((loc - x) / scale)",
    "poisson.logpmf": "xlogy(k, mu) - mu - gammaln(k + 1)",
    "t.logpdf": "-(df + 1) / 2 * np.log1p(((x - loc) / scale)**2 / df)"
    " - betaln(0.5, df / 2) - np.log(scale * np.sqrt(df))",
}
_NOT_A_COUNT = "(k < 0) | (k % 1 > 0)"
# Where a density is 0, and its formula gives some other number or NaN.
_OUTSIDE = {
    "bernoulli.logpmf": "(k != 0) & (k != 1)",
    "beta.logpdf": "(x < 0) | (x > 1)",
    "binom.logpmf": f"{_NOT_A_COUNT} | (k > n)",
    "lognorm.logpdf": "x <= 0",
    **dict.fromkeys(["expon.logpdf", "gamma.logpdf"], "x < 0"),
    **dict.fromkeys(["nbinom.logpmf", "poisson.logpmf"], _NOT_A_COUNT),
}
DISTRIBUTIONS = _FORMULAS | {
    name: f"np.where({outside}, -np.inf, {_FORMULAS[name]})" for name, outside in _OUTSIDE.items()
}
"""In terms of NumPy and the ufuncs of `scipy.special`. One that names no `loc` is for `loc=0`."""

_OPTIONS = {
    "dtype": "convert the operands with .astype",
    "order": "the order is always C's; transpose for Fortran's",
    "out": "use the result, as in a = a + b",
    "where": "write np.where(mask, x, other), on the result",
}


def _library_call() -> str | None:
    """The public name of the library's function, written in Python, that was given a node."""
    call = frames.library_call()
    if call is None:
        return None
    module = call.module
    name = call.function
    if call.instance is not None:
        # A frozen distribution holds the one whose name it goes by.
        instance = getattr(call.instance, "dist", getattr(call.instance, "_dist", call.instance))
        kind = type(instance).__name__.removesuffix("_gen")
        name = kind if name.startswith("_") else f"{kind}.{name}"
    elif module.startswith("scipy._lib."):  # A decorator's wrapper, which holds the function.
        wrapped = next(filter(inspect.isfunction, call.closure), None)
        if wrapped is not None:
            module = wrapped.__module__
            name = wrapped.__name__
    package, subpackage, *_ = module.split(".")
    is_top = package == "numpy" and subpackage in ("_core", "lib")
    return name if is_top else f"{package}.{subpackage}.{name}".removeprefix("numpy.")


def _offered(formula: str) -> str:
    has_centre = "loc" in formula or "mean" in formula
    return f"write {formula}" if has_centre else f"with no loc, write {formula}"


def _instead(name: str) -> str:
    if name.startswith("scipy.stats."):
        distribution, _, method = name.removeprefix("scipy.stats.").rpartition(".")
        formula = DISTRIBUTIONS.get(f"{distribution}.{method}")
        if formula:
            return _offered(formula)
        formula = DISTRIBUTIONS.get(f"{distribution}.log{method}")
        if formula:
            return _offered(f"np.exp({formula})")
        formula = DISTRIBUTIONS.get(f"{method}.logpdf")
        if formula:  # It is being given its parameters.
            return f"for its logpdf, {_offered(formula)}"
        return "write its formula with np.log and ufuncs such as scipy.special.gammaln"
    return _INSTEAD.get(name) or _INSTEAD.get(".".join(name.split(".")[:2]), _OWN_OP)


def _cannot_take(name: str) -> TypeCheckError:
    return _refusal(f"{name} cannot take a node", _instead(name))


def _refusal(problem: str, *advice: str) -> TypeCheckError:
    return scope.refused(layout.located(TypeCheckError(problem, advice=advice)))


def unsupported(name: str) -> TypeCheckError:
    """The error for a function that NumPy has dispatched, and that no table has."""
    return _cannot_take(_library_call() or name)


def not_honoured(option: str, value: Any) -> TypeCheckError:
    name = _library_call()
    if name:
        return _cannot_take(name)
    advice = [_OPTIONS.get(option, "leave it out")]
    if option == "out":
        problem = "a node cannot be stored in an array"
        advice += _by_hand()
    else:
        shown = repr(value) if isinstance(value, str | int | float) else ""
        problem = f"{option}={shown} is not supported"
    return layout.titled(TypeCheckError(problem, advice=advice))


_UNREWRITTEN = "code that gorg cannot rewrite needs it; use NumPy's functions, or your own loop"


def _by_hand() -> list[str]:
    """The other way out, if no function is being traced."""
    if places.current.get() is not None:
        return []
    return ["or put this code in a function for gorg.jit, which takes ordinary Python"]


def no_truth(node: object) -> TypeCheckError:
    problem = f"{_NO_VALUE}, so it cannot decide an `if`, `and` or `or`"
    advice = "write gorg.where(condition, a, b), gorg.cond, gorg.while_loop, `&` or `|`"
    return _valueless(node, problem, advice)


def no_value(node: object) -> TypeCheckError:
    advice = (
        "use gorg.asarray to join nodes or to index an array by one, np.exp and its like for math,"
        "\n  and gorg.evaluate or a variable's .value for a value"
    )
    return _valueless(node, _NO_VALUE, advice)


def refuse_as_index(size: object) -> None:
    """If a NumPy array is being indexed by it, since NumPy's own error would hide the cause."""
    is_subscript = isinstance(source.expression(Origin.here()), ast.Subscript)
    if is_subscript and frames.is_asked_from_outside(2):
        raise no_value(size)


def _valueless(node: object, problem: str, advice: str) -> TypeCheckError:
    """The error for an attempt to get a node's value, which no protocol lets gorg intercept."""
    name = _library_call()
    if name is None and hooks.conversion.is_rewritten(Origin.here().code):
        error = _refusal(problem, _UNREWRITTEN)
    elif name is None:
        error = _refusal(problem, advice, *_by_hand())
    elif name in hooks.dispatch.FUNCTIONS and name not in _INSTEAD:
        # It would work if NumPy dispatched it.
        advice = f"np.{name} did not see the node: pass its list or array through gorg.asarray"
        error = _refusal(problem, advice)
    else:
        error = _cannot_take(name)
    error.given = node
    return scope.remembered(error)


def changed_in_body(name: str) -> TypeCheckError:
    return _refusal(
        f"{name} is from outside a function that gorg calls for each turn, arm or lane, and is"
        " changed in it",
        "pass it in and return it, or write Python's own `for`, `while` or `if`",
    )


def stale_value(variable: object) -> TypeCheckError:
    return _refusal(
        f"the value of {variable} is read while jit traces, so later calls would keep it",
        "compute with the variable itself, or read it outside and pass it as an argument",
    )


def lost_assignment(variable: object) -> TypeCheckError:
    return _refusal(
        f"{variable} is assigned inside a traced function, and no graph would hold that",
        "assign its elements, as in variable[...] = value",
    )


def undecided(size: object, question: str, *, is_local: bool = False) -> TypeCheckError:
    """The error for a symbolic size, where a number is needed."""
    subject = "this size" if repr(size) == "_" else f"the size {size}"
    problem = f"{question} cannot be decided: {subject} is not known until the graph is called"
    advice = "use it in arithmetic, shapes and ufuncs (x.shape[0] for len(x))"
    if not is_local:
        advice += ", or declare it as a number"
    elif places.current.get() is not None:
        advice = "Python needs it, as for a list's index or length; keep those values in an array"
    return scope.remembered(layout.located(TypeCheckError(problem, advice=[advice, *_by_hand()])))

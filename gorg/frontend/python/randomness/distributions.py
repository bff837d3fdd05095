"""The type of what each method of a generator gives, and which draws are made of simpler ones.

    rng.normal(loc, scale)    =>    loc + scale * rng.standard_normal()
    rng.permutation(x)        =>    x[rng.permutation(len(x))]

NumPy computes them so itself, and the stream is the same. Gradients then reach `loc`, `scale` and
`x` with no rule of their own. Each rule takes a `Source`, and then the method's own parameters.
"""

from __future__ import annotations

import functools
import operator
import random
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gorg.frontend.python.randomness.generators import Source, with_values
from gorg.graph import scope, symbolic, values
from gorg.graph.node import Node, as_node, concrete_dtype, holds_nodes, known_sizes, refuse, splat
from gorg.ops.control.functions import cond
from gorg.ops.creation.arrays import iota, zeros
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import astype
from gorg.ops.indexing.gathering import take
from gorg.ops.numbers import is_number, number
from gorg.ops.shapes.extents import broadcast_to
from gorg.ops.shapes.layout import reshape
from gorg.types import dtypes, sizes
from gorg.types.dtypes import F32, F64, I64
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType

Rule: TypeAlias = Callable[..., Any]
_Sizes: TypeAlias = tuple[Size, ...]


def _sizes_from(node: Node) -> _Sizes:
    """The graph keeps the node, for the conditions that its sizes rest on."""
    if node.op is not None:
        scope.add_effect(After()(splat(()), node))
    return known_sizes(node)


def _shape(size: Any, *parameters: _Sizes) -> _Sizes:
    """That of a draw: the `size` that was asked for, or else that of its parameters together."""
    if size is not None:
        return _sizes_from(zeros(size, dtypes.BOOL))
    arrays = [splat(shape) for shape in dict.fromkeys(parameters) if shape]
    return _sizes_from(functools.reduce(operator.or_, arrays)) if arrays else ()


def _own(value: Any) -> _Sizes:
    return known_sizes(as_node(value)) if holds_nodes(value) else np.shape(value)


def _public(shape: _Sizes) -> tuple[Any, ...]:
    return tuple(symbolic.public(size, as_node) for size in shape)


def _type(dtype: np.dtype[Any], shape: _Sizes = ()) -> TensorType:
    return TensorType(dtype, Shape(shape))


def _plain_if_scalar(value: Node, size: Any) -> Node:
    """Unless a size is given, one number comes as Python's."""
    if size is not None or value.ndim:
        return value
    return number(astype(value, F64) if value.dtype == F32 else value)


def _refuse_out(out: Any) -> None:
    if out is not None:
        refuse("a draw cannot write to out=; assign its result instead, as in out[...] = draw")


def _elementwise(name: str, parameters: str, dtype: np.dtype[Any], more: str = "") -> Rule:
    """For a method that takes `parameters`, which broadcast, then a size, and then `more`."""
    own = parameters.split()

    def rule(source: Source, /, *args: Any, **keywords: Any) -> Node:
        given = dict(zip([*own, "size", *more.split()], args, strict=False)) | keywords
        _refuse_out(given.get("out"))
        size = given.get("size")
        shape = _shape(size, *(_own(given[key]) for key in own if key in given))
        result = _type(values.as_dtype(given.get("dtype", dtype)), shape)
        return _plain_if_scalar(source.draw(name, result, *args, **keywords), size)

    return rule


def _standard(name: str, symbol: str) -> Rule:
    """For a method with no parameters, whose scalars the C function `symbol` gives."""
    in_python = _elementwise(name, "", F64, "dtype out")

    def rule(source: Source, /, size: Any = None, *args: Any, **keywords: Any) -> Node:
        given = dict(zip(["dtype", "out"], args, strict=False)) | keywords
        dtype = values.as_dtype(given.get("dtype", F64))
        value = None
        if size is None and given.keys() <= {"dtype"} and dtype in (F32, F64):
            value = source.draw_in_c(symbol + "_f" * (dtype == F32), dtype)
        if value is not None:
            return _plain_if_scalar(value, size)
        result: Node = in_python(source, size, *args, **keywords)
        return result

    return rule


_random = _standard("random", "random_standard_uniform")
_standard_normal = _standard("standard_normal", "random_standard_normal")


def _validate(source: Source, name: str, is_bad: Any, *args: Any, **keywords: Any) -> None:
    """Where the parameters may be bad, a spare generator raises NumPy's own error for them."""
    maker = np.random.default_rng if source.is_modern else np.random.RandomState

    def attempt(args: Any, keywords: Any) -> None:
        getattr(maker(0), name)(*args, **keywords)

    def check() -> None:
        with_values(attempt, (args, keywords), [], f"the draw {name}")

    if isinstance(is_bad, Node):
        cond(is_bad, check, lambda: None)
    elif is_bad:
        check()


def _floats(value: Any) -> Any:
    """A node only if it holds one, so that other parameters are checked as the graph is built."""
    if not holds_nodes(value):
        return np.array(value, F64)
    if concrete_dtype(as_node(value)) in dtypes.COMPLEX:
        refuse(f"the parameters of a draw are real, not {as_node(value).type}")
    return astype(as_node(value), F64)


def _scaled(standard: Rule, source: Source, start: Any, scale: Any, size: Any) -> Node:
    shape = _shape(size, _own(start), _own(scale))
    drawn = as_node(standard(source, _public(shape) if shape else None))
    start, scale = (broadcast_to(x, drawn.shape) if _own(x) else x for x in (start, scale))
    return _plain_if_scalar(as_node(start) + as_node(scale) * drawn, size)


def _normal(source: Source, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
    scale = _floats(scale)
    _validate(source, "normal", np.signbit(scale).any(), 0.0, scale)
    return _scaled(_standard_normal, source, _floats(loc), scale, size)


def _uniform(source: Source, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Node:
    low, high = _floats(low), _floats(high)
    with np.errstate(all="ignore"):
        width = high - low
    is_bad = ~np.isfinite(width) | (np.signbit(width) & source.is_modern)
    _validate(source, "uniform", is_bad.any(), low, high)
    return _scaled(_random, source, low, width, size)


def _as_bound(value: Any) -> Any:
    """An integer scalar in 64 bits, and None for anything else."""
    if not holds_nodes(value):
        return np.int64(value) if symbolic.is_int(value) and abs(int(value)) < 2**63 else None
    node = as_node(value)
    is_fit = not node.ndim and concrete_dtype(node) in dtypes.INTEGRAL - {dtypes.U64}
    return astype(node, I64) if is_fit else None


def _integer_in_c(source: Source, low: Any, high: Any, dtype: Any, endpoint: Any) -> Node | None:
    """Narrower dtypes than 32 bits take other bits of the stream."""
    first, end = map(_as_bound, (0, low) if high is None else (low, high))
    is_wide = dtype in (I64, dtypes.I32, dtypes.U32)
    if first is None or end is None or not is_wide or type(endpoint) is not bool:
        return None
    with np.errstate(all="ignore"):
        last = end - np.int64(not endpoint)
        width = last - first
    is_bad = first > end if endpoint else first >= end
    if dtype != I64:
        is_bad = is_bad | (first < np.iinfo(dtype).min) | (last > np.iinfo(dtype).max)
    _validate(source, "integers", is_bad, low, high, dtype=dtype, endpoint=endpoint)
    no_mask = splat((), I64)
    operands = as_node(first), as_node(width), no_mask, no_mask
    value = source.draw_in_c("random_bounded_uint64", I64, *operands)
    return None if value is None else astype(value, dtype)


def _integers(
    source: Source,
    /,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Node:
    element = values.as_dtype(dtype)
    value = None
    if size is None and source.is_modern:
        value = _integer_in_c(source, low, high, element, endpoint)
    if value is None:
        result = _type(element, _shape(size, _own(low), _own(high)))
        name, more = ("integers", [endpoint]) if source.is_modern else ("randint", [])
        value = source.draw(name, result, low, high, size, dtype, *more)
    return _plain_if_scalar(value, size) if dtype is int or dtype is bool else value


def _randint(
    source: Source, /, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Node:
    return _integers(source, low, high, size, dtype)


def _choice(
    source: Source,
    /,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Node:
    population = as_node(a) if _own(a) else None
    count = a if population is None else population.shape[axis]
    more = {"shuffle": shuffle} if source.is_modern else {}
    picks = source.draw("choice", _type(I64, _shape(size)), count, size, replace, p, **more)
    return _plain_if_scalar(picks, size) if population is None else take(population, picks, axis)


def _permutation(source: Source, /, x: Any, axis: Any = 0) -> Node:
    if _own(x):
        return take(x, _permutation(source, as_node(x).shape[axis]), axis)
    count: Any = np.maximum(x, 0) if isinstance(x, Node) else max(x, 0) if symbolic.is_int(x) else x
    return source.draw("permutation", _type(I64, _shape(count)), x)


def _permuted(source: Source, /, x: Any, *, axis: Any = None, out: Any = None) -> Node:
    _refuse_out(out)
    positions = reshape(iota(sizes.product(_own(x))), _public(_own(x)))
    return take(x, source.draw("permuted", positions.type, positions, axis=axis))


def _of_vectors(name: str, parameters: str, vector: str, dtype: np.dtype[Any]) -> Rule:
    """For a method whose every sample is as long as the last axis of the parameter `vector`."""

    def rule(source: Source, /, *args: Any, **keywords: Any) -> Node:
        given = dict(zip([*parameters.split(), "size"], args, strict=False)) | keywords
        if not _own(given.get(vector)):
            refuse(f"{name} needs an array for {vector}")
        *leading, length = _own(given[vector])
        shape = _shape(given.get("size"), tuple(leading), _own(given.get("n")))
        return source.draw(name, _type(dtype, (*shape, length)), *args, **keywords)

    return rule


_FLOATS = {
    "beta": "a b",
    "chisquare": "df",
    "exponential": "scale",
    "f": "dfnum dfden",
    "gamma": "shape scale",
    "gumbel": "loc scale",
    "laplace": "loc scale",
    "logistic": "loc scale",
    "lognormal": "mean sigma",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "pareto": "a",
    "power": "a",
    "random_sample": "",
    "rayleigh": "scale",
    "standard_cauchy": "",
    "standard_t": "df",
    "triangular": "left mode right",
    "vonmises": "mu kappa",
    "wald": "mean scale",
    "weibull": "a",
}
_COUNTS = {
    "binomial": "n p",
    "geometric": "p",
    "hypergeometric": "ngood nbad nsample",
    "logseries": "p",
    "negative_binomial": "n p",
    "poisson": "lam",
    "zipf": "a",
}

OF_NUMPY: dict[str, Rule] = {
    **{name: _elementwise(name, parameters, F64) for name, parameters in _FLOATS.items()},
    **{name: _elementwise(name, parameters, I64) for name, parameters in _COUNTS.items()},
    "choice": _choice,
    "dirichlet": _of_vectors("dirichlet", "alpha", "alpha", F64),
    "integers": _integers,
    "multinomial": _of_vectors("multinomial", "n pvals", "pvals", I64),
    "multivariate_hypergeometric": _of_vectors(
        "multivariate_hypergeometric", "colors nsample", "colors", I64
    ),
    "multivariate_normal": _of_vectors("multivariate_normal", "mean cov", "mean", F64),
    "normal": _normal,
    "permutation": _permutation,
    "permuted": _permuted,
    "rand": lambda source, *shape: _random(source, shape or None),
    "randint": _randint,
    "randn": lambda source, *shape: _standard_normal(source, shape or None),
    "random": _random,
    "standard_exponential": _elementwise("standard_exponential", "", F64, "dtype method out"),
    "standard_gamma": _elementwise("standard_gamma", "shape", F64, "dtype out"),
    "standard_normal": _standard_normal,
    "uniform": _uniform,
}
"""The methods of `Generator` and of `RandomState`."""


# The `random` module.


def _python_float(name: str) -> Rule:
    """Its formula is in Python, so a NumPy scalar among the parameters may decide the type."""

    def rule(source: Source, /, *args: Any, **keywords: Any) -> Node:
        sample = 0.0
        if not all(is_number(x) or x is None for x in (*args, *keywords.values())):
            given = [*map(_sample, (*args, *keywords.values()), range(1, 9))]
            named = dict(zip(keywords, given[len(args) :], strict=True))
            sample = getattr(random.Random(0), name)(*given[: len(args)], **named)
        value = source.draw(name, _type(np.result_type(sample)), *args, **keywords)
        return number(value) if type(sample) is float else value

    return rule


def _sample(parameter: Any, value: int) -> Any:
    if parameter is None or is_number(parameter):
        return None if parameter is None else value
    return values.as_dtype(as_node(parameter).dtype).type(value)


def _python_int(name: str) -> Rule:
    return lambda source, /, *args, **keywords: number(
        source.draw(name, _type(I64), *args, **keywords)
    )


def _python_normal(name: str) -> Rule:
    def rule(source: Source, /, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + number(source.draw(name, _type(F64), 0.0, 1.0)) * sigma

    return rule


def _python_uniform(source: Source, /, a: Any, b: Any) -> Any:
    return a + (b - a) * number(source.draw("random", _type(F64)))


def _items(name: str, source: Source, population: Any, count: Any, *args: Any, **named: Any) -> Any:
    """Draw positions, `count` of them unless that is None, and give the items that are there."""
    if count is not None and not symbolic.is_int(count):
        refuse(f"{name} gives a list, so k must be a plain int; use a NumPy generator's choice")
    is_range = isinstance(population, range)
    is_listed = isinstance(population, list | tuple)
    if is_listed and len({_kind_of_item(x) for x in population}) > 1:
        refuse(f"the items that {name} picks from must have one type; draw a position instead")
    items = None if is_range else as_node(population, f"what {name} picks from")
    length = population if items is None else items.shape[0]

    def draw(generator: Any, length: Any, args: Any, named: Any) -> Any:
        positions = length if is_range else range(length)
        return getattr(random.Random, name)(generator, positions, *args, **named)

    result = _type(I64, () if count is None else (max(int(count), 0),))
    (picks,) = with_values(draw, (source, length, args, named), [result], f"the draw {name}")
    found = picks if items is None else take(items, picks, 0)
    is_plain = is_range or (is_listed and all(map(is_number, population)))
    wrapped = number if is_plain else as_node
    return wrapped(found) if count is None else [wrapped(found[k]) for k in range(count)]


def _kind_of_item(item: Any) -> Any:
    if isinstance(item, list | tuple | str):
        refuse(f"a draw can pick numbers or arrays, not {item!r}; draw a position instead")
    return is_number(item), as_node(item).dtype


def _python_choices(
    source: Source, /, population: Any, weights: Any = None, *, cum_weights: Any = None, k: Any = 1
) -> Any:
    return _items("choices", source, population, k, weights, cum_weights=cum_weights, k=k)


def _python_sample(source: Source, /, population: Any, k: Any, *, counts: Any = None) -> Any:
    return _items("sample", source, population, k, k, counts=counts)


_VARIATES = ("beta", "expo", "gamma", "lognorm", "pareto", "vonmises", "weibull")

OF_PYTHON: dict[str, Rule] = {
    **{f"{name}variate": _python_float(f"{name}variate") for name in _VARIATES},
    **{x: _python_int(x) for x in ("binomialvariate", "getrandbits", "randint", "randrange")},
    "choice": lambda source, /, seq: _items("choice", source, seq, None),
    "choices": _python_choices,
    "gauss": _python_normal("gauss"),
    "normalvariate": _python_normal("normalvariate"),
    "random": _python_float("random"),
    "sample": _python_sample,
    "triangular": _python_float("triangular"),
    "uniform": _python_uniform,
}
"""The methods of `random.Random`."""

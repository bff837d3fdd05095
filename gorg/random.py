"""Random draws, as nodes that take new values at every call."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import scope, symbolic, values
from gorg.graph.leaves import as_element, variable
from gorg.graph.node import (
    Node,
    UniqueId,
    Variable,
    as_node,
    concrete_dtype,
    holds_nodes,
    like,
    refuse,
    splat,
)
from gorg.ops.base import from_end, require_integers
from gorg.ops.creation.arrays import Count
from gorg.ops.creation.random import FlatIndex, Sample, floats
from gorg.ops.effects.checking import guarded
from gorg.ops.effects.state import with_updates
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.table import call, where
from gorg.ops.elementwise.widths import common_floats, floating, in_float
from gorg.ops.reductions import reduce
from gorg.ops.reductions.cumulative import cumulative_sum
from gorg.ops.shapes.broadcasting import BroadcastTo, as_shape, stretch_like
from gorg.ops.shapes.layout import moveaxis
from gorg.ops.shapes.measuring import as_data
from gorg.ops.sorting.searching import SearchSorted
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.sizes import Size
from gorg.types.terms import Shape
from gorg.types.variables import DTypeVar, Element

__all__ = ["Generator", "seed"]

_hash = Sample("threefry")

_unseeded: weakref.WeakKeyDictionary[Generator, int] = weakref.WeakKeyDictionary()
"""The generators whose seeds came from the operating system, with those seeds."""


def random_key(state: Variable) -> Node:
    """It differs at each call. Pictures and profiles show its nodes under this function's name."""
    following = call("add", state, np.array([0, 1], np.uint64))
    present = with_updates(state, {state: following})
    return _hash(present[0], present[1])


class Generator:
    """A source of draws. The seed is an int from 0 to 2**64 - 1, or None for a fresh one.

    A draw has `shape`, to which its parameters must broadcast, or else the shape that they
    broadcast to. A float draw has `dtype`, or else the common one of the float arrays among its
    parameters. With none, it takes its dtype from how it is used.

    A bad parameter raises `ValueError`: at once for a number or an array, and for a node at each
    call that reaches the draw. A call that uses the generator anywhere, even in a branch that is
    not taken, advances it once, unless it raises. `evaluate` and `Tape` never do. In a forked child
    it carries on as in the parent if it was seeded, assigned a state or loaded.

    The bits of a draw are a Threefry-2x32 hash, with 20 rounds, of the state, the draw's number in
    the order that the call's draws were written, the turn of each enclosing loop, the lane of each
    enclosing `vmap`, and the element's row-major position. So draws fuse with the code that uses
    them. They are not for cryptography.

    >>> rng = gorg.random.Generator(0)
    >>> roll = gorg.compile([], rng.integers(1, 7, shape=4))
    >>> roll(), roll()
    (array([2, 1, 2, 2]), array([5, 3, 4, 1]))
    """

    def __init__(self, seed: int | None = None) -> None:
        if scope.current.get() is not None:
            refuse(
                "a Generator cannot be made inside a traced function, a loop or a branch, since"
                " each trace would start it again; make it outside, and draw from it here"
            )
        first = _first_state(_fresh_seed() if seed is None else seed)
        self.__setstate__((variable(first, "random state", trainable=False),))
        if seed is None:
            _unseeded[self] = int(first[0])

    def __getstate__(self) -> tuple[Variable]:
        return (self._state,)

    def __setstate__(self, saved: tuple[Variable]) -> None:
        (self._state,) = saved
        # Made here, so that the update is outside every loop and branch that will draw.
        self._key_of_call = random_key(self._state)

    @property
    def state(self) -> Variable:
        """`u64[2]`: the seed, and the number of calls so far. Assign its `.value` to go back."""
        return self._state

    def _bits(self, shape: Shape) -> Node:
        """64 bits for each element, from its number, the call, the draw and any loops' turns."""
        key = self._key_of_call + astype(UniqueId(self._state), dtypes.U64)
        for position in scope.innermost().positions:
            key = _hash(key, astype(position, dtypes.U64))
        counters = FlatIndex()(splat(shape))
        return _hash(stretch_like(key, counters), counters)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, shape: Any = None, dtype: Any = None
    ) -> Node:
        """`forall a: Float. a[..s]`: from `low` up to, but never, `high`. Differentiable by both.

        Both bounds must be finite, with `low <= high`.

        >>> gorg.random.Generator(0).uniform(shape=("n", 3), dtype=gorg.float32).type
        f32[n, 3]
        """
        problem = "low and high must be finite, with low <= high"
        element, (low, high) = _checked_floats(dtype, _is_range, problem, low, high)
        u = floats("uniform", self._bits(_shape(shape, low, high)), element)
        # Where the width would overflow, work at half the scale.
        overflows = call("isinf", high - low)
        start, end = (where(overflows, bound * 0.5, bound) for bound in (low, high))
        x = start + (end - start) * u
        x = where(overflows, x * 2, x)
        # Rounding can reach `high`, or in 16 bits pass it.
        return where(x >= high, call("nextafter", high, low), x)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, shape: Any = None, dtype: Any = None
    ) -> Node:
        """`forall a: Float. a[..s]`: mean `loc` and deviation `scale`. Differentiable by both.

        It reaches 8.29 deviations in any dtype, and so is never infinite. `scale` must be at
        least 0, or NaN.

        >>> x = gorg.input("x", "f32[n]")
        >>> gorg.random.Generator(0).normal(x, 0.1).type
        f32[n]
        """
        problem = "scale must be at least 0"
        _require(_is_scale, problem, scale)
        is_data = holds_nodes(scale)
        element, (loc, scale) = _as_floats(dtype, loc, scale)
        if is_data:
            scale = guarded(scale, _is_scale(scale), BadValueError, problem)
        x: Node = loc + scale * floats("normal", self._bits(_shape(shape, loc, scale)), element)
        return x

    def truncated_normal(
        self, lower: Any, upper: Any, shape: Any = None, dtype: Any = None
    ) -> Node:
        """`forall a: Float. a[..s]`: standard normal, given that it lies between the bounds.

        It is differentiable by both. Either may be infinite, or far out in a tail. It needs
        `lower <= upper`. Where both are beyond 9 (36 in f64) on one side, it uses an
        asymptotic form, whose distribution function is within 1e-4 of the true one.

        >>> x = gorg.random.Generator(0).truncated_normal(50, np.inf)
        >>> bool(50 < gorg.evaluate(x) < 51)
        True
        """
        _, bounds = _checked_floats(dtype, operator.le, "lower cannot be above upper", lower, upper)
        bits = self._bits(_shape(shape, *bounds))
        return Sample("truncated_normal")(bits, *(stretch_like(x, bits) for x in bounds))

    def bernoulli(self, p: Any = 0.5, shape: Any = None, dtype: Any = dtypes.BOOL) -> Node:
        """`bool[..s]`: true with probability `p`.

        `p` must be from 0 to 1, and is rounded down to a multiple of 2**-53.

        >>> gorg.evaluate(gorg.random.Generator(0).bernoulli([0, 1]))
        array([False,  True])
        """
        problem = "p must be from 0 to 1"
        _require(_is_probability, problem, p)
        # Comparing integers is exact for any dtype of p, and needs no f64 where p is a number.
        if holds_nodes(p):
            p = floating(p)
            p = guarded(p, _is_probability(p), BadValueError, problem)
            # The product is beyond f16, which a dtype that is not known yet may turn out to be.
            wide = astype(p, dtypes.F64) if concrete_dtype(p) is None else widened(p)
            limit = astype(wide * 2.0**53, dtypes.U64)
        else:
            limit = as_node(np.asarray(np.asarray(p, np.float64) * 2**53, np.uint64))
        return astype(self._bits(_shape(shape, limit)) >> 11 < limit, dtype)

    def integers(
        self,
        low: Any,
        high: Any = None,
        shape: Any = None,
        dtype: Any = dtypes.I64,
        endpoint: bool = False,
    ) -> Node:
        """`i64[..s]`: from `low` to below `high`, or to `high` itself with `endpoint`.

        With only one bound, the range starts at 0. The range must not be empty, and must fit the
        dtype. A value comes from 128 bits, so its probability is right to one part in 2**64.

        >>> x = gorg.input("x", "f32[n, 784]")
        >>> x[gorg.random.Generator(0).integers(x.shape[0], shape=32)].type
        f32[32, 784]
        """
        if high is None:
            low, high = 0, low
        result = _as_integral(dtype)
        excluded = 0 if endpoint else 1
        _require(operator.le if endpoint else operator.lt, "the range is empty", low, high)
        first = _as_bound(low, "low", result)
        last = _as_bound(high, "high", result, excluded)
        start = astype(first, dtypes.U64)
        width = astype(last, dtypes.U64) - start
        sizes = _shape(shape, width)
        if holds_nodes([low, high]):
            is_fine = _fits(low, result) & _fits(high, result, excluded) & (first <= last)
            # As in NumPy, any range will do for no draws, such as a sample of an empty batch.
            is_fine |= Count()(splat(sizes, dtypes.I64)) == 0
            problem = f"the range is empty, or goes beyond {dtypes.NAMES[result]}"
            width = guarded(width, is_fine, BadValueError, problem)
        upper = self._bits(sizes)
        lower = self._bits(sizes)
        return astype(start + Sample("up_to")(upper, lower, stretch_like(width, upper)), result)

    def categorical(
        self, logits: Any, axis: int = -1, shape: Any = None, dtype: Any = dtypes.I64
    ) -> Node:
        """`a[..s, k] -> i64[..s]`: a position along `axis`, with the odds `softmax(logits)`.

        It never gives a class whose logit is `-inf`. Each row's greatest logit must be finite, and
        none may be NaN. A class is never drawn if its odds are below `k * 2**-62` of the greatest.
        Where `shape` has many draws share a row, each takes `log k` steps.

        >>> gorg.evaluate(gorg.random.Generator(0).categorical([-np.inf, 3, -np.inf], shape=4))
        array([1, 1, 1, 1])
        """
        logits = widened(floating(logits))
        result = _as_integral(dtype)
        logits = moveaxis(logits, from_end(logits, axis), -1)
        top = reduce.max(logits, axis=-1, keepdims=True)
        problem = "the logits hold NaN or inf, or are all -inf"
        top = guarded(top, call("isfinite", top), BadValueError, problem)
        batch = _shape(shape, top[..., 0])
        classes = logits.type.shape.sizes[-1]
        if isinstance(classes, int) and classes - 1 > dtypes.limits(result)[1]:
            refuse(f"{dtypes.NAMES[result]} cannot number {classes} classes")
        ends = cumulative_sum(_shares(call("exp", logits - top), classes), -1)
        bits = self._bits(batch)
        point = Sample("up_to")(bits, like(bits), stretch_like(ends[..., -1] - 1, bits))
        # These agree. Counting fuses, and a search spares each draw a pass along a shared row.
        if batch == top[..., 0].type.shape:
            return astype(reduce.count_nonzero(ends <= point[..., None], axis=-1), result)
        return astype(SearchSorted(is_right=True)(ends, point), result)


def _shares(odds: Node, count: Size) -> Node:
    """Integers in proportion to odds of at most 1. Their sums are exact in any order."""
    # They are beyond f16, which a dtype that is not known yet may turn out to be.
    wide = astype(odds, dtypes.F64) if concrete_dtype(odds) is None else odds
    return astype(wide * (2.0**62 / astype(as_data(count), wide.dtype)), dtypes.U64)


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8))


def _first_state(seed: Any, calls: int = 0) -> np.ndarray:
    if not symbolic.is_int(seed):
        refuse(f"a seed is an int, not {seed!r}", given=seed)
    if not 0 <= seed < 2**64:
        refuse(f"a seed is from 0 to 2**64 - 1, not {seed}", BadValueError)
    return np.array([int(seed), calls], np.uint64)


def _require(holds: Any, problem: str, *parameters: Any) -> None:
    """Check parameters that are numbers or arrays. Nodes are checked by each call instead."""
    if holds_nodes(parameters):
        return
    arrays = [values.as_array(parameter, "a parameter") for parameter in parameters]
    try:
        arrays = list(np.broadcast_arrays(*arrays))
    except ValueError:
        refuse(f"the shapes {' and '.join(str(x.shape) for x in arrays)} do not broadcast")
    with np.errstate(all="ignore"):
        fails = ~np.asarray(holds(*arrays), bool)
    if fails.any():
        refuse(f"{problem}: got {' and '.join(str(x[fails][0]) for x in arrays)}", BadValueError)


def _is_range(low: Any, high: Any) -> Any:
    return (-np.inf < low) & (low <= high) & (high < np.inf)


def _is_scale(x: Any) -> Any:
    """As in NumPy, NaN passes and -0.0 does not."""
    return ~np.signbit(1.0 * x) | (x != x)


def _is_probability(x: Any) -> Any:
    return (x >= 0) & (x <= 1)


def _checked_floats(
    dtype: Any, holds: Callable[[Any, Any], Any], problem: str, low: Any, high: Any
) -> tuple[Element, list[Node]]:
    """`_as_floats` for a pair of bounds, which are checked now or else by each call."""
    _require(holds, problem, low, high)
    element, (first, last) = _as_floats(dtype, low, high)
    if holds_nodes([low, high]):
        is_fine = reduce.all(holds(first, last))
        first, last = (guarded(x, is_fine, BadValueError, problem) for x in (first, last))
    return element, [first, last]


def _as_floats(dtype: Any, *parameters: Any) -> tuple[Element, list[Node]]:
    """The float dtype of a draw, and its parameters in that dtype."""
    if dtype is None:
        nodes = common_floats(parameters)
        return nodes[0].dtype, nodes
    element = as_element(dtype)
    if not isinstance(element, DTypeVar) and element not in dtypes.FLOAT:
        refuse(f"dtype must be a float, such as float32, not {dtypes.NAMES[element]}")
    return element, [in_float(parameter, element) for parameter in parameters]


def _as_integral(dtype: Any) -> DType:
    found = values.as_dtype(as_element(dtype))
    if found not in dtypes.INTEGRAL:
        refuse(f"dtype must be an integer dtype, not {dtypes.NAMES[found]}")
    return found


def _as_bound(bound: Any, name: str, dtype: DType, less: int = 0) -> Node:
    """`bound - less` in `dtype`, so that one past its greatest value can be a bound too."""
    if holds_nodes(bound):
        node = as_node(bound)
        require_integers(node, node.type.shape, f"{name} must be an integer, not {{}}")
        wide: Node = astype(node, dtypes.U64) - less
        return astype(wide, dtype)
    array = values.as_array(bound, name)
    if array.size and not values.literal_class(array) & dtypes.INTEGRAL:
        refuse(f"{name} must be an integer, not {bound!r}", given=bound)
    exact = np.asarray(array.astype(object) - less, object)
    least, greatest = dtypes.limits(dtype)
    misfits = exact[np.asarray((exact < least) | (exact > greatest), bool)]
    if misfits.size:
        what = f"the {'last' if less else name} value"
        refuse(f"{what} {misfits[0]} does not fit {dtypes.NAMES[dtype]}", BadValueError)
    return as_node(exact.astype(dtype))


def _fits(bound: Any, dtype: DType, less: int = 0) -> Node:
    """Whether `dtype` holds `bound - less`. `_as_bound` has seen to that for all but nodes."""
    if not holds_nodes(bound):
        return splat((), fill=1)
    node = as_node(bound)
    wide = dtypes.U64 if node.dtype is dtypes.U64 else dtypes.I64
    least = max(np.iinfo(dtype).min + less, np.iinfo(wide).min)
    greatest = min(np.iinfo(dtype).max + less, np.iinfo(wide).max)
    return (astype(node, wide) >= least) & (astype(node, wide) <= greatest)


def _shape(shape: Any, *parameters: Node) -> Shape:
    if shape is None:
        found: Shape = functools.reduce(operator.add, parameters).type.shape
        return found
    found = as_shape(shape)
    for parameter in parameters:
        if parameter.type.shape != Shape():
            BroadcastTo()(parameter, splat(found))  # Only for its type check.
    return found


default_generator = Generator()
"""The one that layers use."""


_host_seeds: Iterator[tuple[int, int]]
_is_seed_chosen: bool


def host_generator() -> np.random.Generator:
    """A new generator for weights, which are drawn by NumPy so that they need no compile."""
    entropy, number = next(_host_seeds)
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(number,)))


def seed(n: int) -> None:
    """Seed dropout, and the weights of the layers that are made from now on.

    Until it is called, each process draws different numbers. Compiled functions follow it from
    their next call.

    >>> gorg.random.seed(7)
    """
    # Counting calls from halfway keeps its draws apart from those of the user's `Generator(n)`.
    default_generator.state.value = _first_state(n, calls=2**63)
    _seed_weights(int(n), is_chosen=True)


def _seed_weights(n: int, *, is_chosen: bool) -> None:
    global _host_seeds, _is_seed_chosen
    _host_seeds = zip(itertools.repeat(n), itertools.count())
    _is_seed_chosen = is_chosen


def _reseed_after_fork() -> None:
    """A child would otherwise repeat the draws of its parent, and of every other child."""
    for generator, fresh in list(_unseeded.items()):
        # Straight to the host's copy, since a child cannot use its parent's devices. No call
        # changes a seed, so another one there is from `seed`, an assignment or a checkpoint.
        storage = generator.state._storage
        if storage.host[0] == fresh:
            _unseeded[generator] = _fresh_seed()
            storage.host[0] = _unseeded[generator]
            storage.changed_on_host()
    if not _is_seed_chosen:
        _seed_weights(_fresh_seed(), is_chosen=False)


_seed_weights(_fresh_seed(), is_chosen=False)
os.register_at_fork(after_in_child=_reseed_after_fork)

"""What a row of the table of op cases is, and the ways to draw its operands."""

import zlib
from collections.abc import Callable
from functools import partial

import attrs
import numpy as np

import gorg
from gorg.ops.elementwise.table import TABLE, call
from gorg.types.dtypes import ANY, COMPLEX, FLOAT, INEXACT, NAMES


def normal(rng, shape, dtype):
    """In 64 bits, with an imaginary part if the dtype has one."""
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if dtype in COMPLEX else real


def anything(rng, shape, dtype, sizes):
    """Floats near 1 in size. Half of the integers are small, and the rest are large and wrap."""
    if dtype in INEXACT:
        return normal(rng, shape, dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    large = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.5, large, rng.integers(-3, 9, shape).astype(dtype))


def positive(rng, shape, dtype, sizes):
    """Complex numbers are to the right of 0, and so off the branch cut of `log`."""
    if dtype not in INEXACT:
        return anything(rng, shape, dtype, sizes)
    size = rng.uniform(0.5, 1.5, shape)
    return size * np.exp(1j * rng.uniform(-1, 1, shape)) if dtype in COMPLEX else size


def calm(rng, shape, dtype, sizes):
    """Near the real axis. Towards the poles of `tanh`, a recurrence magnifies every rounding."""
    z = normal(rng, shape, dtype)
    return z.real + z.imag * 0.02j if np.iscomplexobj(z) else z


def tied(rng, shape, dtype, sizes):
    real = rng.integers(0, 3, shape)
    return real + 1j * rng.integers(0, 3, shape) if dtype in COMPLEX else real


def ascending(rng, shape, dtype, sizes):
    return np.sort(anything(rng, shape, dtype, sizes))


def dominant(rng, shape, dtype, sizes):
    """Near the identity, so well conditioned, and either triangle is positive definite."""
    noise = rng.uniform(-0.5, 0.5, shape)
    if dtype in COMPLEX:
        noise = noise * np.exp(2j * np.pi * rng.random(shape))
    return np.eye(shape[-1]) + noise / max(shape[-1], 1)


def shuffled(rng, shape, dtype, sizes):
    """As well conditioned, but only to a method that pivots."""
    return rng.permutation(dominant(rng, shape, dtype, sizes), axis=-2)


def middling(rng, shape, dtype, sizes):
    return rng.integers(2**58, 2**64 - 2**58, shape, dtype)


def positions(size, *, negative=True):
    """Valid indices into an axis of the named size."""

    def draw(rng, shape, dtype, sizes):
        least = -sizes[size] if negative and dtype.kind == "i" else 0
        return rng.integers(least, sizes[size], shape)

    return draw


@attrs.frozen
class Operand:
    type: str
    """The dtype `a` is the one under test. The size `m` is never 0, and `n` may be."""
    draw: Callable = anything

    @property
    def is_generic(self):
        return self.type.startswith("a[")

    def type_in(self, dtype):
        return NAMES[dtype] + self.type[1:] if self.is_generic else self.type

    def value(self, dtype, sizes, seed):
        declared = gorg.types.parse(self.type_in(dtype))
        shape = tuple(sizes.get(str(size), size) for size in declared.shape.sizes)
        rng = np.random.default_rng([zlib.crc32(self.type.encode()), seed, *sizes.values()])
        return np.asarray(self.draw(rng, shape, declared.dtype, sizes)).astype(declared.dtype)


def _operands(given):
    parts = given.split("; ") if isinstance(given, str) else given
    return tuple(Operand(part) if isinstance(part, str) else part for part in parts)


@attrs.frozen
class Case:
    name: str
    operands: tuple[Operand, ...] = attrs.field(converter=_operands)
    function: Callable
    reference: Callable | None = None
    """The same in plain NumPy. None says that `function` also takes arrays."""
    dtypes: frozenset = ANY
    rounding: str = "none"
    """Why two right results may differ: "none", "division", "maths" or "order" (of a sum)."""
    least: int = 0
    """A smaller `n` is refused."""
    needs_rank: bool = False
    step: float | None = 1e-6
    """For finite differences. None where the gradient is not meant to be the derivative."""
    signed_zeros: bool = True
    """False where NumPy leaves the sign of a zero open."""
    is_rearranged: bool = False
    """The reference is another formula than `do`, and meets an infinity with a zero elsewhere."""
    complex_rounding: str | None = None
    """In place of `rounding`, where a complex result takes more steps, as a product does."""

    def __str__(self):
        return self.name

    def rounding_in(self, dtype):
        return self.complex_rounding or self.rounding if dtype in COMPLEX else self.rounding

    def values(self, dtype, **sizes):
        return [operand.value(dtype, sizes, seed) for seed, operand in enumerate(self.operands)]

    def inputs(self, dtype):
        return [gorg.input(f"x{k}", x.type_in(dtype)) for k, x in enumerate(self.operands)]


def row(name, reference, *draws, **options):
    """The case for a row of the elementwise table, through its public function if it has one."""
    letters = TABLE[name].dtypes[:-1]
    operands = [
        Operand("bool[n]" if letter == "?" else "a[n]", draw)
        for letter, draw in zip(letters, draws or [anything] * len(letters), strict=True)
    ]
    function = getattr(gorg, name, partial(call, name))
    dtypes = TABLE[name].allowed if "a" in letters else frozenset({gorg.bool})
    return Case(name, operands, function, reference, dtypes, **options)


def same(name, operands, *args, of=None, **keywords):
    """A case for the function that gorg and NumPy both call `of`, given these further arguments."""
    fields = {field.name for field in attrs.fields(Case)}
    options = {key: keywords.pop(key) for key in fields.intersection(keywords)}
    ours, theirs = (getattr(library, of or name.split("-")[0]) for library in (gorg, np))
    return Case(
        name,
        operands,
        lambda *xs: ours(*xs, *args, **keywords),
        lambda *xs: theirs(*xs, *args, **keywords),
        **options,
    )


def in_f64(function):
    """In c128, for a complex operand."""

    def widened(x, *rest):
        return function(x.astype(complex if x.dtype in COMPLEX else float), *rest).astype(x.dtype)

    return widened


summed = partial(same, rounding="order")
smooth = partial(Case, dtypes=FLOAT, rounding="order")
rearranged = partial(smooth, is_rearranged=True)
ranked = partial(Case, needs_rank=True)
looping = partial(smooth, needs_rank=True, dtypes=INEXACT)

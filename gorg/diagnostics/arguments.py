"""The message for arrays whose shapes do not fit a signature, with the repairs that would."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from gorg.diagnostics import hints, layout
from gorg.errors import TypeCheckError
from gorg.graph.signature import Misfit, Shapes, Signature


def misfit_error(signature: Signature, shapes: Shapes, misfit: Misfit) -> TypeCheckError:
    error = TypeCheckError(misfit.problem, advice=repairs(signature, shapes, misfit))
    return layout.titled(error, rows(signature, shapes, misfit))


def rows(signature: Signature, shapes: Shapes, misfit: Misfit) -> list[layout.Row]:
    found = []
    for argument in sorted(set(misfit.arguments)):
        note = f"given shape {shapes[argument]}"
        if signature.origins:
            note += f"; declared at {signature.origins[argument]}"
        found.append((signature.names[argument], str(signature.types[argument]), note))
    return found


def repairs(signature: Signature, shapes: Shapes, misfit: Misfit) -> list[str]:
    found = (
        f"{text} would fit"
        for argument in dict.fromkeys(misfit.arguments)
        for text, changed in _changes(signature, argument, shapes)
        if not signature.misfit([changed.get(k, shape) for k, shape in enumerate(shapes)])
    )
    return list(itertools.islice(dict.fromkeys(found), hints.MAX_HINTS))


def _changes(
    signature: Signature, argument: int, shapes: Shapes
) -> Iterator[tuple[str, dict[int, tuple[int, ...]]]]:
    """The usual repairs of one argument, each with the shapes that it gives."""
    name = signature.names[argument]
    shape = shapes[argument]
    wanted = signature.types[argument].shape
    for other, theirs in enumerate(shapes):
        if len(shape) != len(theirs) or signature.types[other].shape != wanted:
            first, second = (signature.names[position] for position in sorted((argument, other)))
            yield f"swapping {first} and {second}", {argument: theirs, other: shape}
    if not shape:
        return
    if len(shape) == 2:
        yield f"{name}.T", {argument: shape[::-1]}
    if len(shape) >= 3:
        yield f"np.moveaxis({name}, -1, -3)", {argument: (*shape[:-3], shape[-1], *shape[-3:-1])}
    yield f"{name}[:, None]", {argument: (shape[0], 1, *shape[1:])}
    yield f"{name}[None]", {argument: (1, *shape)}
    for axis, size in enumerate(shape):
        if size == 1:
            yield f"{name}.squeeze({axis})", {argument: (*shape[:axis], *shape[axis + 1 :])}
    rest = [size for size in wanted.sizes[1:] if isinstance(size, int)]
    is_rest_known = 0 < len(rest) == len(wanted.sizes) - 1
    if is_rest_known and 0 < math.prod(rest) == math.prod(shape[1:]):
        yield f"{name}.reshape{(-1, *rest)}", {argument: (shape[0], *rest)}

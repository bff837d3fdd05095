"""Choosing the names under which variables are printed."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from gorg.types.local_sizes import Local
from gorg.types.sizes import Symbol
from gorg.types.variables import DTypeVar, Leaf, Namer, RowVar, SizeVar, Unknown

_LETTERS = {DTypeVar: "abcdegh", RowVar: "stuvwr", SizeVar: "nmkpqhdlij"}
_PRIME = "'"


def _supply(letters: str) -> Iterator[str]:
    yield from letters
    for number in itertools.count(1):
        yield f"{letters[0]}{number}"


def readable(occurrences: Iterable[Leaf], *, blanks: bool) -> Namer:
    """Distinct names for variables, which keep the ones that a user gave them.

    With `blanks`, an unknown size is `_`, or `_1`, `_2` and so on if it occurs more than once:
    outside a scheme, a name would read as a rigid size. Sizes from data are `?1`, `?2` and so on.
    """
    counts = Counter(occurrences)
    names: dict[Leaf, str] = {leaf: leaf.name for leaf in counts if isinstance(leaf, Symbol)}
    taken: set[tuple[type, str]] = {(SizeVar, name) for name in names.values()}
    from_data = (f"?{number}" for number in itertools.count(1))
    for local in (leaf for leaf in counts if isinstance(leaf, Local)):
        primed = (f"{local.name}{_PRIME * count}" for count in itertools.count())
        supply = primed if local.is_index else from_data
        names[local] = next(name for name in supply if (SizeVar, name) not in taken)
        taken.add((SizeVar, names[local]))
    numbered = (f"_{number}" for number in itertools.count(1))
    supplies = {kind: _supply(letters) for kind, letters in _LETTERS.items()}
    unknowns = [leaf for leaf in counts if isinstance(leaf, Unknown)]
    # Rigid variables choose first, and then those that have a name.
    for variable in sorted(unknowns, key=lambda variable: (not variable.rigid, not variable.name)):
        if blanks and isinstance(variable, SizeVar) and not variable.rigid:
            names[variable] = "_" if counts[variable] == 1 else next(numbered)
            continue
        kind = type(variable)
        candidates = itertools.chain([variable.name] if variable.name else [], supplies[kind])
        names[variable] = next(name for name in candidates if (kind, name) not in taken)
        taken.add((kind, names[variable]))
    return names.__getitem__


def canonical(show: Callable[[Namer], str], ordered: Iterable[Leaf], rest: Iterable[Leaf]) -> str:
    """A text that renaming variables does not change.

    `ordered` are numbered as they come. The `rest` occur only where order means nothing, in
    sums and conditions, so the next of them is the one whose marking gives the least text.
    """
    names = {leaf: f"v{number}" for number, leaf in enumerate(dict.fromkeys(ordered))}
    unnamed = [leaf for leaf in dict.fromkeys(rest) if leaf not in names]

    def marking(marked: Leaf) -> str:
        return show(lambda leaf: names.get(leaf, "!" if leaf == marked else "?"))

    while unnamed:
        chosen = min(unnamed, key=marking)
        unnamed.remove(chosen)
        names[chosen] = f"v{len(names)}"
    return show(names.__getitem__)

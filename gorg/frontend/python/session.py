"""The state of one run of the user's function."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import numpy as np

from gorg.diagnostics import layout
from gorg.errors import TypeCheckError
from gorg.frontend.python.plans import Argument, Caution, Clues, Plan, Restart
from gorg.frontend.python.world.arrays import Arrays
from gorg.frontend.python.world.locations import Contents, Tail
from gorg.frontend.python.world.outside import Outside
from gorg.graph import places, scope, symbolic
from gorg.graph.node import Constant, Node, as_node
from gorg.graph.places import Journal, Location, Memory
from gorg.graph.symbolic import SymbolicSize
from gorg.graph.walk import ancestors
from gorg.support import behalf
from gorg.types import sizes
from gorg.types.local_sizes import Local

if TYPE_CHECKING:
    from gorg.frontend.python.control.regions import Region


class Mode(enum.Enum):
    REUSED = "its graph serves many calls, as under jit"
    ONCE = "its graph is computed at once, as under grad"
    BUILDING = "it adds to a graph that is built by hand"
    INSPECTED = "its graph is only looked at, as under infer"


@attrs.frozen
class Choice:
    """Which container one really is: see `control/identities.py`."""

    identity: Node | int
    options: Mapping[int, Any]
    """Those from outside that it may be, by their identities."""


class Session(Journal):
    def __init__(self, mode: Mode, plan: Plan, spans: Sequence[np.ndarray] = ()) -> None:
        super().__init__()
        self.mode = mode
        self.plan = plan
        self.asks_layouts = Caution.LAYOUTS in plan.cautions
        self.record = scope.innermost().record
        self.roots: Any = None
        """The arguments of the jitted function."""
        self.outside = Outside(self)
        self.arrays = Arrays(self, spans)
        self.regions: list[Region] = []
        self.attempts: list[Any] = []
        """The `try`s and `with`s in progress."""
        self.causes: dict[Node | Local, Hashable] = {}
        """For what is symbolic by choice, the entry of `Plan.exact` that would undo the choice."""
        self.chosen: set[Caution] = set()
        """What would undo further choices, which no one node stands for."""
        self.sites: dict[Memory, str | None] = {}
        """The loop that made a memory the twin of another, or a mere copy."""
        self.carried: dict[str, dict[Hashable, Location]] = {}
        """What each loop was last found to change."""
        self.numbers: dict[Memory | int, int] = {}
        """For the arrays from outside that a join may give, and by their ids the containers."""
        self.raised: list[BaseException] = []
        self.stateful: list[Any] = []
        """The optimisers and the like that the function made."""
        self.reshaped: dict[Node, Node] = {}
        self.shared: dict[int, Any] = {}
        """Containers that a join has copied, so that a change would reach only one of the two."""
        self.choices: dict[int, Choice] = {}
        """For those, and for each that one of them may be."""
        self.with_runs: dict[int, list[Any]] = {}
        self.overrun: dict[int, Any] = {}
        """Iterators that have given more items than they may have in Python."""
        self.is_imperative = False
        """Whether it has asked for the length of an array, or looped."""
        self.written_out = 1
        """The product of the lengths of the short loops in progress."""
        self._clues: dict[int, tuple[BaseException, Clues]] = {}

    def clues(self, error: BaseException) -> Clues:
        return self._clues.setdefault(id(error), (error, Clues()))[1]

    @property
    def is_reused(self) -> bool:
        return self.mode is Mode.REUSED

    @property
    def threshold(self) -> float:
        """A change to what was born before this may have to be undone."""
        return max(self.regions[-1].birth if self.regions else 0, scope.innermost().fence)

    def has_runs(self, value: Any) -> bool:
        """Whether it is a list that a native loop or a branch on data has appended to."""
        return id(value) in self.with_runs and any(hasattr(type(x), "is_run") for x in value)

    def resolved(self, array: np.ndarray) -> Any:
        return self.arrays.resolved(array, is_known=True)

    def require_known(self, value: Any) -> None:
        for array in leaves_of(value):
            if isinstance(array, np.ndarray):
                self.arrays.require_known(array, is_known=True)

    def announce(self, location: Any) -> None:
        """It is about to be changed."""
        owner = getattr(location, "owner", None)
        if id(owner) in self.shared:
            problem = f"{location.title} is changed, and the data decides which names hold it"
            advice = "keep the values in an array, or make the change in each arm of an `if`"
            need(None, problem, advice, site=self.shared[id(owner)][1])
        for region in self.regions if isinstance(location, Tail | Contents) else ():
            if region.iterated is owner:
                problem = "a list changes its length in a loop over it"
                need(None, problem, "use an array and a count", site=region.site)
        if location.birth < self.threshold:
            self.outside.remember(owner)
            places.announce(location)

    def write(self, location: Any, value: Any) -> None:
        self.announce(location)
        location.poke(value)

    def causes_of(self, value: Node | SymbolicSize) -> set[Hashable] | None:
        """What would have to be Python's for its value to be known. None if it depends on data."""
        found: set[Hashable] = set()
        pending: list[Any] = [value]
        seen: set[Any] = set()
        while pending:
            part = pending.pop()
            if isinstance(part, SymbolicSize):
                pending += sizes.leaves(symbolic.as_size(part))
            elif part in seen:
                continue
            elif isinstance(part, Local) and part in self.causes:
                found.add(self.causes[part])
            elif isinstance(part, Local) and part.binder is not None:
                pending.append(part.binder)
            elif not isinstance(part, Node):
                return None
            else:
                for node in ancestors([part], stop=seen):
                    if node in self.causes:
                        found.add(self.causes[node])
                    elif type(node) is Constant and isinstance(node._literal, sizes.Poly):
                        pending += node._literal.leaves
                    elif type(node) is not Constant and (node.op is None or node.op._is_effect):
                        return None
                    seen.add(node)
        return found

    def causes_left(self, value: Node | SymbolicSize) -> set[Hashable] | None:
        """Those that the plan has yet to give up. None also if giving them up did not help."""
        found = self.causes_of(value)
        return (found - self.plan.exact) or None if found else found

    def prefer(self, value: Any, kind: type) -> None:
        """Start again with arguments of this class as Python's, if `value` follows from them."""
        if not self.is_reused or (self.plan.is_fixed and kind is int):
            return
        for leaf in symbolic_leaves(value):
            is_number = isinstance(leaf, Node) and not leaf.type.shape.sizes
            found = self.causes_of(as_node(leaf)) if is_number else None
            if found and all(isinstance(x, Argument) and x.kind is kind for x in found):
                (self.plan.sized if kind is int else self.plan.exact).update(found)  # type: ignore[arg-type]
                raise Restart


def current() -> Session:
    """A function that a trace has made may be called after it, and then has one to itself."""
    journal = places.current.get()
    return journal if isinstance(journal, Session) else Session(Mode.BUILDING, Plan())


class StandIn:
    """It stands for a Python object that is not known yet, and holds the nodes that decide it."""

    def parts(self) -> Iterable[Any]:
        raise NotImplementedError


def is_symbolic(value: Any) -> bool:
    return issubclass(type(value), Node | SymbolicSize | StandIn)


def leaves_of(value: Any, depth: int = 16) -> Iterator[Any]:
    """Through tuples, lists, slices and the values of dicts."""
    kind = type(value)
    if depth and issubclass(kind, tuple | list | dict | slice):
        if kind is slice:
            value = value.start, value.stop, value.step
        for part in value.values() if isinstance(value, dict) else value:
            if type(part) not in (int, float, str):
                yield from leaves_of(part, depth - 1)
    else:
        yield value


def symbolic_leaves(value: Any) -> Iterator[Node | SymbolicSize]:
    for leaf in filter(is_symbolic, leaves_of(value)):
        if isinstance(leaf, StandIn):
            yield from symbolic_leaves(list(leaf.parts()))
        else:
            yield leaf


def holds_symbols(value: Any) -> bool:
    return any(map(is_symbolic, leaves_of(value)))


def need(value: Any, problem: str, *advice: str, site: str | None = None) -> NoReturn:
    """Refuse, unless another plan would make `value` known, or write the loop at `site` out."""
    error = TypeCheckError(problem, advice=advice, given=value)
    if site is not None:
        current().clues(error).sites.append(site)
    raise scope.refused(layout.located(error))


def on_behalf(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a library for the user. What it gives is new, unless it is known from before."""
    return current().outside.made(behalf.call(function, *args, **keywords))

"""`for` and `while`. A loop is native, unless it is very short or the plan says to write it out.

Its body is traced again and again, each time carrying all that it was last seen to change, until
nothing more turns up and no type widens.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sized
from typing import Any

import attrs

from gorg.errors import BadValueError
from gorg.frontend.python import lists, sequences
from gorg.frontend.python.control import attempts, runs, swaps
from gorg.frontend.python.control.branches import branch, going, require_joinable
from gorg.frontend.python.control.joins import Conditions, Joined, Joiner, restore
from gorg.frontend.python.control.regions import Names, Region, cells_of
from gorg.frontend.python.control.shots import Shot, shot_at
from gorg.frontend.python.sequences import Indexed
from gorg.frontend.python.session import Session, current, need
from gorg.frontend.python.world.locations import Box, Tail
from gorg.graph import guesses, places, scope, symbolic
from gorg.graph.bodies import parameter
from gorg.graph.node import Node, as_node
from gorg.graph.places import Location, Memory
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import numbers
from gorg.ops.control.functions import Turn
from gorg.ops.control.looping import POSITION
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.table import call
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import Local, is_local
from gorg.types.sizes import Size

# An innermost loop of no more turns is written out, so that they fuse, unless the nest has more.
_SHORT = 4
_SHORT_NEST = 16
_MAX_PASSES = 12
# A loop that would have to be written out as more nodes than this is refused.
_MAX_NODES = 1_000_000
_SAMPLE = 32
# An iterator that goes on for so many turns after the data may have ended the loop has no end.
_MAX_UNDECIDED = 500


@attrs.frozen
class _Loop:
    site: str
    live: Names
    dead: Names
    stops: Names | Box

    def is_going(self) -> Any:
        flags = [self.stops] if isinstance(self.stops, Box) else cells_of(self.stops)
        return going(*(flag.peek() for flag in flags))

    def turn_if(self, test: Any, function: Callable[[], Any]) -> Any:
        """Where no flag is set."""

        def turn() -> Any:
            self.clear()
            return function()

        return branch(test, turn, lambda: False, self.live, self.dead)

    def clear(self) -> None:
        if isinstance(self.stops, Box):
            current().write(self.stops, False)
            return
        for cell in cells_of(self.stops):
            cell.poke(False)


class _Budget:
    def __init__(self, count: Any = None) -> None:
        self._start = next(scope.serials)
        self._count = count if type(count) is int else 0
        self._turns = 0

    def spend(self) -> None:
        self._turns += 1
        made = next(scope.serials) - self._start - self._turns
        is_long = self._turns >= _SAMPLE and made * max(self._count / self._turns, 1) > _MAX_NODES
        if is_long:
            need(TOO_LONG, f"a loop would be written out as more than {_MAX_NODES:,} nodes")


TOO_LONG = "The loop cannot be written out."


def for_loop(
    site: str,
    name: str,
    is_innermost: bool,
    iterable: Any,
    body: Callable[[Any], Any],
    live: Names = None,
    dead: Names = None,
    stops: Names | Box = None,
) -> Any:
    """True if the body, by giving that, has asked for Python's turns to stop."""
    session = current()
    loop = _Loop(site, live, dead, stops)
    sequence = sequences.indexed(iterable)
    count = None if sequence is None else sequence.count
    turns = count if type(count) is int else math.inf
    is_few = is_innermost and turns <= _SHORT and turns * session.written_out <= _SHORT_NEST
    is_short = turns < 2 or is_few
    is_wanted = site in session.plan.exact and not _is_from_data(count)
    if sequence is None or is_short or is_wanted:
        before = session.written_out
        session.written_out *= int(turns) if is_short else 1
        try:
            is_list = type(iterable) is list and not runs.has_runs(iterable)
            return _written_out(loop, iterable if is_list else sequence or iterable, count, body)
        finally:
            session.written_out = before
    whole = sequence
    if site in session.plan.peeled:
        is_entered = _is_entered(whole.count)
        if is_entered is not True and site in session.plan.entered:
            _require_a_turn(whole.count)
            is_entered = True
        loop.turn_if(is_entered, lambda: body(whole.at(0)))
        sequence = whole.rest()
    if loop.is_going() is not False:
        _Native(session, loop, name, sequence, body).build()
    return False


def _is_from_data(count: Any) -> bool:
    is_local_size = isinstance(count, SymbolicSize) and is_local(symbolic.as_size(count))
    return is_local_size and current().causes_left(count) is None


def _is_entered(count: Any) -> Any:
    if count is None:
        return True
    size = symbolic.as_size(count)
    if sizes.is_nonnegative(size - 1):
        return True
    return size != 0 and numbers.number(call("greater", as_node(count), 0))


def _require_a_turn(count: Any) -> None:
    size = symbolic.as_size(count)
    if guesses.is_guessing() and not is_local(size):
        guesses.assume(Comparison(size, ">=", 1))
    else:
        problem = "a loop has no turns, and so leaves a name with another shape than it would"
        require(as_node(count) > 0, BadValueError, problem)


def _written_out(loop: _Loop, iterable: Any, count: Any, body: Callable[[Any], Any]) -> bool:
    budget = _Budget(count)
    items = sequences.elements(iterable)
    undecided = 0
    for item in items:
        test = loop.is_going()
        if loop.turn_if(test, functools.partial(body, item)) is True:
            return True
        test = loop.is_going()
        if test is False:
            break
        if test is not True:
            if not undecided:
                sequences.overrun(items, test)
            undecided += 1
        if undecided > _MAX_UNDECIDED and count is None and not isinstance(iterable, Sized):
            sequences.refuse_to_overrun(test)
        budget.spend()
    return False


def while_loop(
    site: str,
    test: Callable[[], Any],
    body: Callable[[], Any],
    live: Names,
    dead: Names,
    stops: Names,
) -> None:
    session = current()
    loop = _Loop(site, live, dead, stops)
    budget = _Budget()
    going_on = test()
    for turn in itertools.count():
        is_peeled = not turn and site in session.plan.peeled
        if going_on is False or not (
            is_peeled or (site in session.plan.exact and going_on is True)
        ):
            break
        going_on = loop.turn_if(going_on, functools.partial(_turn_and_test, loop, body, test))
        budget.spend()
    if going_on is not False:
        _Native(
            session, loop, "turn", None, lambda _: _turn_and_test(loop, body, test), going_on
        ).build()


def _turn_and_test(loop: _Loop, body: Callable[[], Any], test: Callable[[], Any]) -> Any:
    body()
    return loop.turn_if(loop.is_going(), test)


@attrs.define(eq=False)
class _Recalled:
    """One of the last items of a list that the loop appends to, or with 0 its length."""

    owner: list[Any]
    back: int
    birth: float

    title = "the end of a list"

    @property
    def key(self) -> Hashable:
        return id(self.owner), _Recalled, self.back

    def peek(self) -> Any:
        return lists.item_of(self.owner, -self.back) if self.back else sequences.length(self.owner)

    def poke(self, value: Any) -> None:
        if isinstance(value, Node) and isinstance(value._place, places.Place):
            value._place.is_writeable = False
            current().sites[value._place.memory] = self.owner[-1].site
        if self.back:
            self.owner[-1].last.append(value)
        else:
            self.owner[-1].length = value


class _Native:
    def __init__(
        self,
        session: Session,
        loop: _Loop,
        name: str,
        sequence: Indexed | None,
        body: Callable[[Any], Any],
        first: Any = True,
    ) -> None:
        """With no `sequence`, the body gives whether there is to be a further turn."""
        self._session = session
        session.is_imperative = True
        self._loop = loop
        self._name = name
        self._sequence = sequence
        self._body = body
        self._count: Size | None = None
        self._first = first
        if sequence is not None:
            self._count = None if sequence.count is None else symbolic.as_size(sequence.count)
            self._first = _is_entered(sequence.count)
            is_going = loop.is_going()
            if is_going is not True:
                self._first = numbers.number(call("logical_and", is_going, self._first))
        self._may_stop = self._count is None or loop.is_going() is not True
        self._region = Region(session, loop.live, loop.dead, loop.site)
        self._joiner = Joiner(self._region)
        self._locations: dict[Hashable, Location] = {}
        self._tails: dict[Hashable, Tail] = {}
        self._joins: dict[Hashable, Joined] = {}
        self._starts: dict[Hashable, Shot] = {}
        self._dropped: set[Hashable] = set()
        self._paths: dict[int, Node | None] = {0: None}
        self._swaps = swaps.Swaps([])

    def build(self) -> None:
        site = self._loop.site
        try:
            self._carry(self._region.names)
            known = self._session.carried.get(site, {})
            self._carry(
                {
                    k: x
                    for k, x in known.items()
                    if x.birth < self._region.birth and isinstance(x, Memory)
                }
            )
            for _ in range(_MAX_PASSES):
                found = self._pass()
                if found is not None:
                    self._session.carried[site] = dict(self._locations)
                    self._finish(*found)
                    return
            need(None, "a loop makes a new object on each turn, and keeps it for the next")
        except Exception as error:
            self._session.clues(error).sites.append(site)
            raise

    def _carry(self, locations: dict[Hashable, Location]) -> None:
        for key, location in locations.items():
            require_joinable(location, None, None, self._loop.site)
            if isinstance(location, Tail):
                self._tails[key] = location
                depth = self._session.plan.recalled.get(self._loop.site, 0)
                own = location.owner
                backs = [0] * (self._loop.site in self._session.plan.counted)
                backs += range(1, depth + 1) if runs.has_runs(own) or len(own) >= depth else ()
                self._carry({x.key: x for x in (_Recalled(own, k, location.birth) for k in backs)})
            else:
                self._locations[key] = location
                self._starts[key] = shot_at(self._region, location)
                self._joins[key] = Joined(self._joiner, location.title)
                self._joins[key].admit(self._starts[key], 0)

    def _pass(self) -> tuple[Turn, Local | None, Any, dict[Hashable, runs.Run]] | None:
        """None if another is needed."""
        region = self._region
        session = self._session
        effects: list[Node] = []
        position = parameter(POSITION)
        index = None if self._may_stop else Local(self._count, self._name)
        carries = [parameter(x) for joined in self._joins.values() for x in joined.types()]
        session.causes.update(dict.fromkeys([position, *carries], self._loop.site))
        if index is not None:
            session.causes[index] = self._loop.site
        version = self._joiner.version
        aliasing = self._joiner.aliasing(self._paths)
        try:
            with region.entered(effects, position, is_certain=self._first is True):
                self._enter(iter(carries))
                mark = len(session.entries)
                at = (
                    numbers.number(position)
                    if index is None
                    else symbolic.public(index.size, as_node)
                )
                further, has_ended = attempts.deferring(functools.partial(self._turn, at))
                changed = {} if has_ended else region.changed(mark)
                new = {
                    k: x
                    for k, x in changed.items()
                    if k not in self._joins and k not in self._tails
                }
                idle = [
                    k
                    for k, x in self._locations.items()
                    if isinstance(x, Memory) and k not in changed and k not in self._dropped
                ]
                if not has_ended and not self._may_stop and self._loop.is_going() is not True:
                    self._may_stop = True
                    version = -1
                rows = {} if has_ended else self._appended()
                path = len(self._paths)
                self._paths[path] = None
                ends = (
                    {} if has_ended else {k: shot_at(region, x) for k, x in self._locations.items()}
                )
                for key, found in ends.items():
                    self._joins[key].admit(found, path)
                is_stable = version == self._joiner.version and aliasing == self._joiner.aliasing(
                    self._paths
                )
                if is_stable and not new and not idle:
                    packed = [
                        x for key, found in ends.items() for x in self._joins[key].pack(found)
                    ]
                    self._require_unchanged(rows)
                    stacked = [x for run in rows.values() for x in run.parts() if x is not None]
                    further = as_node(False if has_ended else further)
                    if has_ended:
                        self._paths = {0: None}
                    turn = Turn(
                        region.trace,
                        position,
                        carries,
                        carries if has_ended else packed,
                        stacked,
                        effects,
                    )
                    self._swaps = swaps.find(self._joiner, path)
                    return turn, index, further, rows
        finally:
            region.undo()
        self._dropped.update(idle)
        for key in idle:
            del self._locations[key], self._joins[key], self._starts[key]
        self._carry(new)
        return None

    def _enter(self, carries: Iterator[Node]) -> None:
        region = self._region
        for tail in self._tails.values():
            self._session.announce(tail)
            runs.with_run(tail.owner, runs.Unfinished(self._loop.site))
        for key, joined in self._joins.items():
            location = self._locations[key]
            value = joined.unpack(carries, self._paths)
            require_joinable(location, value, None, self._loop.site)
            if isinstance(location, _Recalled):
                location.poke(value)
            else:
                restore(region, location, value)
        self._joiner.link(self._paths)
        self._loop.clear()

    def _turn(self, position: Any) -> Any:
        """Whether there is to be a further one, if that is not just a matter of counting."""
        if self._sequence is None:
            return self._body(None)
        self._body(self._sequence.at(position))
        further = self._loop.is_going()
        if not self._may_stop or self._count is None or further is False:
            return further
        is_inside = call("less", as_node(position) + 1, as_node(self._sequence.count))
        return is_inside if further is True else call("logical_and", further, is_inside)

    def _appended(self) -> dict[Hashable, runs.Run]:
        tails = self._tails.items()
        return {key: run for key, tail in tails for run in runs.appended(self._region, tail, 1)}

    def _require_unchanged(self, rows: dict[Hashable, runs.Run]) -> None:
        changed = set(self._region.changed().values()) | swaps.changed_carries(self._joiner)
        for run in rows.values():
            if not changed.isdisjoint(swaps.with_next_turn(self._joiner, run.sources)):
                problem = (
                    "an array that is in a list is changed by a later turn, and so in the list"
                )
                need(None, problem, "append a copy", site=self._loop.site)

    def _finish(
        self, turn: Turn, index: Local | None, further: Node, rows: dict[Hashable, runs.Run]
    ) -> None:
        region = self._region
        self._joiner.forget()
        starts = [x for key, joined in self._joins.items() for x in joined.pack(self._starts[key])]
        if self._count is not None and index is not None:
            outputs = list(turn.counted(self._count, starts, {}, index))
            turns: Any = symbolic.public(self._count, as_node)
        else:
            turns, *outputs = turn.conditional(as_node(self._first), further, starts)
        self._session.causes.update(dict.fromkeys(outputs, self._loop.site))
        conditions = self._conditions()
        nodes = iter(outputs)
        values = {key: joined.unpack(nodes, conditions) for key, joined in self._joins.items()}
        self._joiner.link(conditions)
        originals = self._swaps.undo(turns)
        for key, value in values.items():
            location = self._locations[key]
            if not isinstance(location, _Recalled):
                restore(region, location, originals.get(id(value), value))
        stacks = outputs[len(starts) :]
        for key, run in rows.items():
            sources = swaps.after_loop(self._joiner, run.sources)
            self._session.announce(self._tails[key])
            whole = runs.after_loop(run, nodes, stacks[0].shape[0] if stacks else turns)
            runs.with_run(
                self._tails[key].owner, attrs.evolve(whole, site=self._loop.site).watched(sources)
            )
        region.finish()

    def _conditions(self) -> Conditions:
        later = {path: None for path in self._paths if path}
        if self._first is True and later:
            return later
        return {0: call("logical_not", self._first) if later else None, **later}

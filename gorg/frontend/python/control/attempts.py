"""`raise`, `try` and `with`, where only the data says whether there is an error.

An arm that raises becomes a call of the host that does. Inside a `try` it sets a flag instead, and
so does a check that would fail. A statement there is traced once to find whether it fails, and if
that depends on data, again in the arm where it does not.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import operator
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from gorg.errors import BadValueError, BoundsError, GorgError, RangeError, TypeCheckError
from gorg.frontend.python.control import branches
from gorg.frontend.python.control.regions import Names, Region, cells_of
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.libraries import is_users, library_of, special
from gorg.frontend.python.session import current, need
from gorg.frontend.python.world.locations import Box
from gorg.frontend.python.world.packing import Build, Given, Packer
from gorg.graph import hooks, places, scope
from gorg.graph.bodies import with_bodies
from gorg.graph.node import Node, as_node, holds_nodes
from gorg.graph.walk import ancestors
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.effects.checking import require
from gorg.ops.effects.hosting import OnHost, on_host
from gorg.ops.indexing.masking import is_mask
from gorg.support import frames
from gorg.types import dtypes
from gorg.types.mismatch import Mismatch

_INERT = (np.errstate, contextlib.nullcontext, contextlib.suppress)


class Ended(BaseException):
    """Every path from here has raised, in a way that the graph has been told of."""


def raised(error: Any) -> Any:
    """The operand of a `raise`."""
    error = single(error)
    if isinstance(error, type) and issubclass(error, BaseException):
        error = hooks.calls.call(error)
    current().raised.append(error)
    return error


def is_meant(error: BaseException) -> bool:
    """Whether plain Python would raise it too, so that no node or hook is the cause."""
    if any(error is x for x in current().raised):
        return not is_refusal(error)
    return isinstance(error, ArithmeticError | LookupError) and not isinstance(
        error, TypeCheckError
    )


def is_refusal(error: BaseException) -> bool:
    """Whether it is gorg's own, and so not for the function to catch."""
    is_numpys = isinstance(error, BoundsError | RangeError | np.linalg.LinAlgError)
    is_unsized = isinstance(error, GorgError) and error.problem.startswith("a scalar has no length")
    mismatch = getattr(error, "mismatch", None)
    are_sizes = isinstance(mismatch, Mismatch) and {type(mismatch.left), type(mismatch.right)} == {
        int
    }
    return isinstance(error, TypeCheckError) and not (is_numpys or is_unsized or are_sizes)


def deferring(function: Callable[[], Any]) -> tuple[Any, bool]:
    """Its result, and whether it has raised instead. The call then does, if it gets here."""
    try:
        return function(), False
    except Ended:
        return None, True
    except Exception as error:
        if not is_meant(error) and not _is_caught(error):
            raise
        defer(error)
        return None, True


def _is_caught(error: BaseException) -> bool:
    return not is_refusal(error) and any(x.catches(error) for x in current().attempts)


def defer(error: Exception) -> None:
    catch = scope.innermost().catch
    if catch and catch(as_node(False), error):
        return
    code, line = frames.line_of(error)
    if _is_caught(error):
        require(as_node(False), BadValueError, _uncaught(error, f"line {line}"))
        return
    packer = Packer(current())
    build = packer.pack(error)
    raising = frames.on_line("raise error", code, line)
    on_host(functools.partial(_raise, build, raising), packer.nodes, title="raise")


def _uncaught(error: Exception, place: str) -> str:
    return (
        f"a {type(error).__name__} from {place} cannot be caught, except by a `try` around a"
        " statement that has no loop, and has changed nothing by then"
    )


def _raise(build: Build, code: Any, *arrays: np.ndarray) -> None:
    """From a frame at the user's line."""
    exec(code, {"error": build(Given(arrays))})


class Attempt:
    """One run of a `try`. Its flag is 0, or else one more than the number of an error."""

    def __init__(self, kinds: Callable[[], Any], flag: Names) -> None:
        self._kinds = kinds
        (self.flag,) = cells_of(flag)
        self.errors: list[BaseException] = []

    def catches(self, error: BaseException) -> bool:
        return isinstance(error, self._kinds())

    def number(self, error: BaseException) -> int:
        self.errors.append(error)
        return len(self.errors)

    def __enter__(self) -> None:
        current().attempts.append(self)

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> bool:
        is_caught = isinstance(error, Exception) and not is_refusal(error) and self.catches(error)
        current().attempts.pop()
        if error is not None and is_caught:
            self.flag.poke(self.number(error))
        return is_caught


def _run(attempt: Attempt, function: Callable[[], Any]) -> None:
    try:
        function()
    except Exception as error:
        if not _is_caught(error):
            raise
        attempt.flag.poke(attempt.number(error))


def step(attempt: Attempt, function: Callable[[], Any], live: Names, dead: Names) -> None:
    session = current()
    failure = Box(0, outlasts_errors=True)
    region = Region(session, live, dead)
    depth = len(session.regions)

    def catch(condition: Node, error: Exception) -> bool:
        is_pythons = not isinstance(error, RangeError) or "math" in str(error)
        is_clean = region.changed().keys() <= {failure.key}
        is_direct = not any(x.site for x in session.regions[depth:])
        if not (is_pythons and _is_caught(error)):
            return False
        if not (is_clean and is_direct):
            with scope.catching(None):
                require(condition, BadValueError, _uncaught(error, "here"))
            return False
        is_first = xp.equal(failure.value, 0) & ~xp.all(condition)
        number = xp.where(is_first, attempt.number(error), as_node(failure.value))
        places.write(failure, numbers.number(number))
        return True

    effects: list[Node] = []
    has_ended = False
    with region.entered(effects, is_certain=True), scope.catching(catch):
        try:
            _run(attempt, function)
        except Ended:
            has_ended = True
    failed = failure.value
    if not isinstance(failed, Node):
        for effect in effects:
            scope.add_effect(effect)
        if has_ended:
            raise Ended
        return
    new = [
        x for x in ancestors([failed], stop=region.trace.outside) if x not in region.trace.outside
    ]
    if any(isinstance(x.op, OnHost) for x in with_bodies(new)):
        need(None, "in a `try`, one statement both calls Python and may fail", "split it in two")
    region.undo()
    with scope.catching(None):
        passes = functools.partial(_run, attempt, function)
        fails = functools.partial(attempt.flag.poke, failed)
        branches.branch(branches.going(failed), passes, fails, live, dead)


def in_bounds(array: Any, key: Any) -> Any:
    """Offer an index that may be out of bounds to the `try`. If that takes it, give a safe one."""
    catch = scope.innermost().catch
    if catch is None or not isinstance(array, Node) or array.type.shape.row is not None:
        return key
    entries = key if type(key) is tuple else (key,)
    if any(x is None or x is ... or is_mask(x) for x in entries):
        return key
    found = list(entries)
    for axis, (entry, size) in enumerate(zip(entries, array.shape, strict=False)):
        if type(entry) is type(size) is int and not -size <= entry < size:
            raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {size}")
        if holds_nodes(entry):
            position = xp.astype(entry, dtypes.I64)
            is_inside = (position >= -size) & (position < size)
            if catch(is_inside, IndexError(f"an index is out of bounds for axis {axis}")):
                found[axis] = xp.where(is_inside, position, 0)
    return key if all(map(operator.is_, found, entries)) else tuple(found)


def recover(attempt: Attempt, handlers: Callable[[Any], Any], live: Names, dead: Names) -> None:
    failed = attempt.flag.peek()

    def handle(number: int) -> None:
        handlers(functools.partial(_rethrow, attempt.errors[number - 1]))

    def handle_any(number: int) -> None:
        if number:
            test = numbers.number(xp.equal(failed, number))
            others = functools.partial(handle_any, number - 1)
            branches.branch(test, functools.partial(handle, number), others, live, dead)

    if isinstance(failed, Node):
        handle_any(len(attempt.errors))
    elif failed:
        handle(failed)


def _rethrow(error: BaseException) -> NoReturn:
    current().raised.append(error)
    raise error


class _Managed:
    """A context manager, which may suppress an error."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def catches(self, error: BaseException) -> bool:
        kinds = getattr(self._manager, "_exceptions", None)  # Of `contextlib.suppress`.
        return isinstance(error, kinds) if isinstance(kinds, tuple) else self._may_suppress()

    def _may_suppress(self) -> bool:
        """Whether the user's `__exit__` can return something true."""
        method = special(self._manager, "__exit__")
        steps = list(dis.get_instructions(method)) if is_users(method) else []
        results = (
            step if step.opname == "RETURN_CONST" else before
            for before, step in itertools.pairwise(steps)
            if step.opname in ("RETURN_CONST", "RETURN_VALUE")
        )
        return any("CONST" not in x.opname or x.argval for x in results)

    def _call(self, name: str, *args: Any) -> Any:
        method = special(self._manager, name)
        if is_users(method):
            return hooks.calls.call(method, self._manager, *args)
        return getattr(self._manager, name)(*args)

    def __enter__(self) -> Any:
        entered = self._call("__enter__")
        current().attempts.append(self)
        return entered

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> bool:
        current().attempts.pop()
        is_suppressed = bool(self._call("__exit__", kind, error, trace))
        return is_suppressed and isinstance(error, Exception) and not is_refusal(error)


def require_unmanaged(name: str) -> None:
    """The host is to make a call, and would not do so inside a library's `with`."""
    for manager in (x._manager for x in current().attempts if type(x) is _Managed):
        steps = getattr(manager, "func", None)  # Under `contextmanager`.
        is_own = type(steps) is functools.partial or library_of(steps or type(manager)) in (
            None,
            "gorg",
        )
        if not is_own and not isinstance(manager, _INERT):
            problem = f"{name} would be called outside the `with` that is around it"
            need(None, problem, "move the `with` out of the function")


def managed(manager: Any) -> Any:
    manager = single(manager)
    if type(manager) is Attempt:
        return manager
    if special(manager, "__enter__") is None:
        raise TypeError(f"a {type(manager).__name__} is not a context manager")
    if isinstance(manager, np.errstate):
        modes = [getattr(manager, f"_{x}") for x in ("all", "divide", "invalid", "over", "under")]
        if any(mode in ("call", "raise") for mode in modes if isinstance(mode, str)):
            need(None, "compiled code does not notice floating-point errors", "test np.isfinite")
    return _Managed(manager)

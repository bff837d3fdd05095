"""Does a program do under `jit` and the transforms what it does in Python?"""

import functools
import inspect
import re
import traceback
import warnings

import attrs
import numpy as np

import gorg

# Programs raise these on purpose, and only in values that they use.
_DELIBERATE = (RuntimeError, AssertionError, IndexError, ZeroDivisionError, ValueError)
_LARGEST = 1e6


@attrs.frozen
class Outcome:
    kind: str
    """"agreed", "refused", "wrong", or "skipped" if no call was well behaved."""
    reason: str = ""
    """Much the same for programs that meet one fault."""
    detail: str = attrs.field(default="", eq=False)


_AGREED, _SKIPPED = Outcome("agreed"), Outcome("skipped")


@attrs.frozen
class Call:
    before: dict
    after: dict
    """Copies of the results, the arguments and all that is captured, by name."""
    error: Exception | None
    is_tame: bool


def _leaves(name, value):
    if type(value).__name__ == "Box":
        value = vars(value)
    if isinstance(value, tuple | list):
        yield f"len({name})", np.array(len(value))
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{name}[{key!r}]", item)
    elif isinstance(value, np.ndarray | np.generic | int | float):
        yield name, np.array(value)
    else:
        yield name, np.array(type(value).__name__)  # A node that leaked, perhaps.


def _snapshot(world):
    names = ["x", "y", "z", "m", "base", "table", "rate", "box", "state", "log"]
    return dict(leaf for name in names if name in world for leaf in _leaves(name, world[name]))


def _arguments(world):
    return [world[name] for name in inspect.signature(world["f"]).parameters]


def _call(function, world):
    before, results, error, flags = _snapshot(world), {}, None, []
    with np.errstate(all="ignore", invalid="call", call=lambda *flag: flags.append(flag)):
        try:
            results = dict(_leaves("result", function(*_arguments(world))))
        except Exception as raised:
            error = raised
    after = results | _snapshot(world)
    sizes = [np.abs(a.astype(float)).max(initial=0) for a in after.values() if a.dtype.kind != "U"]
    return Call(before, after, error, not flags and all(size < _LARGEST for size in sizes))


def _difference(found, expected, tolerance):
    """The first, as a reason and its detail."""
    for name, wanted in expected.items():
        value = found.get(name)
        if value is None:
            problem = "absence"
        elif value.dtype != wanted.dtype:
            problem = "dtype"
        elif value.shape != wanted.shape:
            problem = "shape"
        else:
            margin = tolerance * (1 + np.abs(wanted).max()) if wanted.dtype.kind == "f" else 0
            is_near = abs(value - wanted) <= margin if margin else value == wanted
            if np.all(is_near):
                continue
            problem = "values"
        return f"{problem} of {name.partition('[')[0]}", f"{name} is {value!r}, not {wanted!r}"
    return None


def _failure(found, expected):
    """What to make of an error that Python did not raise."""
    error = found.error
    detail = "".join(traceback.format_exception(error, limit=-5))
    if not isinstance(error, gorg.GorgError):
        where = traceback.extract_tb(error.__traceback__)[-1].name
        return Outcome("wrong", f"{type(error).__name__} in {re.sub('[0-9]', '', where)}", detail)
    if change := _difference(found.after, found.before, 0):
        return Outcome("wrong", "a refusal came after a change", f"{change[1]}\n{detail}")
    return Outcome("refused", re.sub(r"\d+", "N", error.problem.partition("\n")[0]), detail)


def _judged(found, expected, tolerance):
    if not expected.is_tame:
        return _SKIPPED
    if expected.error is None:
        if found.error is not None:
            return _failure(found, expected)
        difference = _difference(found.after, expected.after, tolerance)
        return Outcome("wrong", *difference) if difference else _AGREED
    is_own = isinstance(expected.error, RuntimeError | AssertionError)
    if isinstance(found.error, type(expected.error)):
        if is_own and str(found.error) != str(expected.error):
            return Outcome("wrong", "message", f"{found.error!r}, not {expected.error!r}")
        for name in ("rate", "box['gain']", "state['count']", "len(log)"):
            allowed = [{name: expected.before[name]}, {name: expected.after[name]}]
            if all(_difference(found.after, state, tolerance) for state in allowed):
                return Outcome("wrong", "state after an error", f"{name} is {found.after[name]!r}")
        return _AGREED
    # A later error may have left the value that failed unused.
    is_later = not is_own and isinstance(found.error, _DELIBERATE)
    if is_later or not isinstance(expected.error, _DELIBERATE):
        return _SKIPPED
    if found.error is None:
        return Outcome("wrong", f"no {type(expected.error).__name__}", repr(expected.error))
    return _failure(found, expected)


def _is_sensitive(program, calls, make, expected, tolerance):
    """Whether Python disagrees with itself when its inputs move by about their rounding."""
    for seed in range(6):
        rng, world = np.random.default_rng(seed), program.prepared(calls)
        for array in [*world.values(), *world["kept"].values()]:
            if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                array *= 1 + tolerance / 500 * rng.uniform(-1, 1, array.shape)
        if _judged(_call(make(world), world), expected, tolerance) != _AGREED:
            return True
    return False


def _compared(program, calls, make, found, tolerance):
    """`make` gives the plain function that should have done what was `found`."""
    world = program.prepared(calls)
    expected = _call(make(world), world)
    outcome = _judged(found, expected, tolerance)
    if outcome.kind == "wrong" and _is_sensitive(program, calls, make, expected, tolerance):
        return _SKIPPED
    return attrs.evolve(outcome, detail=f"call {calls}: {outcome.detail}")


def _calls(program, jit, tolerance):
    world = program.prepared(0)
    compiled = jit(world["f"])
    for calls, setup in enumerate(program.setups, 1):
        exec(setup, world)
        found = _call(compiled, world)
        yield _compared(program, calls, lambda world: world["f"], found, tolerance)


def _loss(f):
    def loss(*arguments):
        return sum(np.sum(np.sin(1.0 * result)) for result in f(*arguments))

    return loss


def _slope(program, tangents, step):
    """A central difference, or NaN."""
    losses = []
    for sign in (1, -1):
        world = _unshared(program)
        for name, tangent in tangents.items():
            world[name] += sign * step * tangent
        call = _call(_loss(world["f"]), world)
        losses.append(call.after["result"] if call.is_tame and not call.error else np.nan)
    return (losses[0] - losses[1]) / (2 * step)


def _unshared(program):
    """A derivative has no plain meaning where arguments overlap, or where their values tie."""
    world = program.prepared(len(program.setups))
    world.update(x=world["x"].copy(), y=0.9 * world["y"])
    return world


def _derivatives(program, jit, library):
    world = _unshared(program)
    parameters = program.parameters
    names = [name for name in parameters if np.result_type(world[name]) == np.float64]
    places = [parameters.index(name) for name in names]
    rng = np.random.default_rng(0)
    tangents = {name: rng.uniform(-1, 1, np.shape(world[name])) for name in names}
    tangents = {name: t if t.ndim else float(t) for name, t in tangents.items()}
    coarse, fine = (_slope(program, tangents, step) for step in (1e-5, 1e-6))
    if not names or not abs(coarse - fine) <= 1e-6 * (1 + abs(fine)):
        return

    def reverse(loss):
        gradient = jit(library.grad(loss, tuple(places)))
        return lambda *given: sum(map(np.vdot, gradient(*given), tangents.values()))

    def forward(loss):
        def along(*given):
            def of_floats(*floats):
                arguments = list(given)
                for place, value in zip(places, floats, strict=True):
                    arguments[place] = value
                return loss(*arguments)

            primals = [given[place] for place in places]
            return library.jvp(of_floats, primals, list(tangents.values()))[1]

        return jit(along)

    expected, tolerance = fine, 1e-5
    for mode, make in (("grad", reverse), ("jvp", forward)):
        world = _unshared(program)
        found = _call(make(_loss(world["f"])), world)
        if found.error is not None:
            yield _under(mode, _failure(found, None))
            return
        wanted = {name: found.before[name] for name in names if name in found.before}
        difference = _difference(found.after, wanted, 0)
        difference = difference or _difference(
            found.after, {"result": np.array(expected)}, tolerance
        )
        yield _under(mode, Outcome("wrong", *difference)) if difference else _AGREED
        expected, tolerance = found.after["result"], 1e-8


def _under(transform, outcome):
    return attrs.evolve(outcome, reason=f"{transform}: {outcome.reason}")


def _lanes(program, jit, library, tolerance):
    """Three lanes with arrays of their own, and the scalars in common."""
    stacks = "; ".join(f"{a} = np.stack([{a}, {a}[::-1], np.roll({a}, 1)]).copy()" for a in "xyzm")
    if not any(name in "xyzm" for name in program.parameters):
        return
    program = attrs.evolve(program, setups=("\n".join([*program.setups, stacks]),))

    def looped(world):
        def loop(*given):
            lanes = [[a[lane] if np.ndim(a) else a for a in given] for lane in range(3)]
            results = [world["f"](*lane) for lane in lanes]
            return tuple(np.stack(parts) for parts in zip(*results, strict=True))

        return loop

    world = program.prepared(1)
    if _call(looped(world), world).error is None:  # Lanes may raise in any order.
        world = program.prepared(1)
        axes = tuple(0 if np.ndim(argument) else None for argument in _arguments(world))
        found = _call(jit(library.vmap(world["f"], axes)), world)
        yield _under("vmap", _compared(program, 1, looped, found, tolerance))


def check(program, backend, library=gorg):
    """The first outcome that is wrong or refused, if any. Tests give stand-ins for `library`."""
    jit = functools.partial(library.jit, backend=backend)
    tolerance = 5e-4 if "float32" in program.source + program.setups[0] else 1e-9
    stages = [_calls(program, jit, tolerance)]
    if program.transform == "grad":
        stages.append(_derivatives(program, jit, library))
    if program.transform == "vmap":
        stages.append(_lanes(program, jit, library, tolerance))
    kinds = set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gorg.BroadcastWarning)
        for stage in stages:
            for outcome in stage:
                if outcome.kind in ("wrong", "refused"):
                    return outcome
                kinds.add(outcome.kind)
    return _AGREED if "agreed" in kinds else _SKIPPED

"""What is done to a program, and what plain NumPy says must come of it.

Each function here takes the program, a state, and a `direction` for each float in that. Derivatives
are those of `_loss` along the direction, and are compared with finite differences.
"""

import numpy as np

import gorg
from tests.random_graphs.loops.statements import STATE

SHARES = {
    "function": 3,
    "variables": 2,
    "grad": 5,
    "jvp": 2,
    "vjp": 1,
    "jacobian": 0.5,
    "jvp of grad": 1,
    "grad of grad": 1,
    "grad of jvp": 0.5,
}
SECOND_ORDER = ("jvp of grad", "grad of grad", "grad of jvp")
_LANES = (1, -2, 3)
"""The weight of each in their sum."""


def _lanes(name, x):
    if name == "k":
        return [x, x[::-1], -1 - x]
    return [x, x + 1, x + 3] if name == "p" else [x, -0.8 * x, 0.3 + 0.5 * x]


def over_lanes(xp, function, names):
    """A weighted sum of the results for a few variations of those arguments."""

    def lane(state, own):
        return function(**state | own)

    def summed(**state):
        lanes = {name: xp.stack(_lanes(name, state[name])) for name in names}
        if xp is gorg:
            stacked = gorg.vmap(lambda own: lane(state, own))(lanes)
        else:
            each = [lane(state, {x: lanes[x][i] for x in names}) for i in range(len(_LANES))]
            stacked = {key: [results[key] for results in each] for key in each[0]}
        return {key: sum(w * x[i] for i, w in enumerate(_LANES)) for key, x in stacked.items()}

    return summed if names else function


def _floats(results):
    return {name: x for name, x in results.items() if name not in ("k", "p")}


def _loss(xp, results, direction):
    return sum((xp.sin(x) * direction[name]).sum() for name, x in _floats(results).items())


def _dot(one, other):
    return sum((x * other[name]).sum() for name, x in one.items())


def traced(transform, program, sources, state, direction):
    """Nodes by name. `expected` has all of them but those whose names start with "d"."""
    if transform in ("function", "variables"):
        return program(**state)
    point, along = ({name: x[name] for name in sources} for x in (state, direction))

    def floats(point):
        return _floats(program(**state | point))

    def loss(point):
        return _loss(gorg, floats(point), direction)

    def reported(key, whole):
        return {key: _dot(whole, along)} | {f"d{name}": x for name, x in whole.items()}

    match transform:
        case "grad":
            value, gradient = gorg.value_and_grad(loss)(point)
            return {"loss": value} | reported("slope", gradient)
        case "jvp":
            return dict(zip(("loss", "slope"), gorg.jvp(loss, (point,), (along,)), strict=True))
        case "vjp":
            results, pull_back = gorg.vjp(floats, point)
            (pulled,) = pull_back({x: gorg.cos(results[x]) * direction[x] for x in results})
            _, pushed = gorg.jvp(loss, (point,), (along,))
            return results | reported("slope", pulled) | {"same slope": pushed}
        case "jacobian":
            rows = gorg.jacobian(lambda p: loss(p) * np.array([1.0, 2.0]))(point)
            return reported("slope", {name: x[1] - x[0] for name, x in rows.items()})
        case "jvp of grad":
            return reported("curvature", gorg.jvp(gorg.grad(loss), (point,), (along,))[1])
        case "grad of grad":
            second = gorg.grad(lambda p: _dot(gorg.grad(loss)(p), along))
            return reported("curvature", second(point))
        case "grad of jvp":
            return reported(
                "curvature", gorg.grad(lambda p: gorg.jvp(loss, (p,), (along,))[1])(point)
            )


class IllConditioned(Exception):
    pass


def _slope(program, sources, state, direction, offset=0.0):
    """A finite difference along the imaginary axis, which loses no digits to a subtraction."""
    step = 1e-40
    moved = {name: state[name] + 0j for name in _floats(STATE)}
    moved |= {name: state[name] + (offset + step * 1j) * direction[name] for name in sources}
    results = program(**state | moved)
    if not all(np.all(np.abs(x.imag) < 1e3 * step) for x in results.values()):
        raise IllConditioned
    return _loss(np, results, direction).imag / step


def expected(transform, program, sources, state, direction):
    results = program(**state)
    # Rounding errors grow as a change in any of the arguments does.
    _slope(program, _floats(STATE), state, direction)
    if transform in ("function", "variables"):
        return results
    if transform in SECOND_ORDER:
        steps = (1e-6, -1e-6, 2e-6, -2e-6)
        slopes = [_slope(program, sources, state, direction, offset) for offset in steps]
        near, far = (slopes[0] - slopes[1]) / 2e-6, (slopes[2] - slopes[3]) / 4e-6
        if abs(near - far) > 1e-7 * (1 + abs(near)):  # A step has crossed into another branch.
            raise IllConditioned
        return {"curvature": near}
    slope = _slope(program, sources, state, direction)
    if transform == "vjp":
        return _floats(results) | {"slope": slope, "same slope": slope}
    if transform == "jacobian":
        return {"slope": slope}
    return {"slope": slope, "loss": _loss(np, results, direction)}

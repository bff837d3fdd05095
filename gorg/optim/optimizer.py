"""What all optimisers share: the rate, the step count, clipping, and state for each variable."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gorg import tree
from gorg.diagnostics.settings import in_range, positive
from gorg.errors import BadValueError
from gorg.frontend.python import tracing as python
from gorg.graph import scope
from gorg.graph.leaves import variable
from gorg.graph.node import Node, Proposal, Variable, as_node, refuse
from gorg.graph.reverse import between, gradients, may_be_float, require_type, varying_nodes
from gorg.graph.walk import ancestors
from gorg.ops.effects.modes import require_mode
from gorg.ops.effects.state import carrier, checked_updates
from gorg.ops.elementwise.casting import astype, is_float
from gorg.ops.elementwise.functions import sign, sqrt
from gorg.ops.elementwise.table import clip
from gorg.ops.elementwise.widths import floating, require_dtype
from gorg.ops.indexing.slicing import stack
from gorg.optim import reals
from gorg.optim.schedules import Rate, as_rate
from gorg.optim.updates import Updates
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

ByVariable = dict[Variable, Node]
State = Mapping[str, Node]
"""What an optimiser keeps for one weight, by PyTorch's names."""

_NOT_PYTORCH = (
    "an optimiser takes the rate first, or as learning_rate=, and no parameters;"
    " minimize(loss) finds those"
)
_INSTEAD = {
    "zero_grad": "in a jitted function, optimizer.step(loss) is all that it takes",
    **dict.fromkeys(["lr", "param_groups"], "the rate is .learning_rate"),
    "state_dict": "use nn.save_checkpoint(path, model, optimizer)",
    "load_state_dict": "use nn.load_checkpoint(path, model, optimizer)",
}


class Optimizer:
    """The base of the optimisers. The rate is a number, or a function of the step node.

    Before the rule sees a gradient, its elements are limited to `clip_value` either way; then all
    gradients are scaled so that their joint norm is at most `clip_norm`; then
    `weight_decay * weight` and `l1 * sign(weight)` are added. With `clip_norm` all gradients must
    be stored first, so the updates run as kernels of their own. The rate is rounded to the weights'
    dtype, so it never widens a step.

    16-bit weights have f32 state, which includes their values before rounding, so that small steps
    add up. The parts of a complex weight are trained as two real ones.

    >>> w = gorg.variable([3.0, 4.0])
    >>> updates = gorg.optim.SGD(1, clip_norm=1).minimize((w * w).sum())
    >>> _ = gorg.compile([], [], updates=updates)()
    >>> w.value.round(6)
    array([2.4, 3.2])
    """

    _given: dict[str, Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        if "lr" in keywords or "params" in keywords:
            refuse(_NOT_PYTORCH)
        made = super().__new__(cls)
        _, *names = inspect.signature(cls.__init__).parameters
        made._given = dict(zip(names, args, strict=False)) | keywords
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        """A new attribute such as `lr` or `momentum` would be taken, and change nothing."""
        is_ours = type(self).__module__.startswith("gorg.")
        if is_ours and not name.startswith("_") and not hasattr(type(self), name):
            refuse(f"of an optimiser's settings only learning_rate can be assigned, not {name}")
        super().__setattr__(name, value)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"an optimiser has no {name}; {_INSTEAD[name]}")
            return super().__getattribute__(name)

    def __repr__(self) -> str:
        """The rate as it is now, and the other settings that were given."""
        settings = {"learning_rate": None, **self._given} | {"learning_rate": self._rate}
        return f"{type(self).__name__}({', '.join(f'{k}={x!r}' for k, x in settings.items())})"

    def __init__(
        self,
        learning_rate: Rate,
        weight_decay: float,
        *,
        l1: float = 0,
        clip_value: float | None = None,
        clip_norm: float | None = None,
    ) -> None:
        if isinstance(learning_rate, Iterable) and not isinstance(learning_rate, str):
            refuse(_NOT_PYTORCH)
        self._rate = as_rate(learning_rate)
        self._weight_decay = in_range("weight_decay", weight_decay)
        self._l1 = in_range("l1", l1)
        self._clip_value = None if clip_value is None else positive("clip_value", clip_value)
        self._clip_norm = None if clip_norm is None else positive("clip_norm", clip_norm)
        self._step = variable(np.int64(0), "step", trainable=False)
        # One for each dtype in use, so that an f32 model needs no f64 on its device.
        self._rates: dict[Any, Variable] = {}
        if not callable(self._rate):
            self._rate_in(dtypes.F64)  # So that assigning in a trace has a variable to refuse it.
        self._state: dict[Variable, dict[str, Variable]] = {}

    @property
    def learning_rate(self) -> Rate:
        """Assigning a number takes effect at the next step, with no recompile."""
        return self._rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if callable(self._rate):
            raise BadValueError("this optimiser's rate follows a schedule, and cannot be assigned")
        rate = in_range("the rate", rate)
        for stored in self._rates.values():
            stored.value = rate
        self._rate = rate

    @property
    def step_count(self) -> int:
        """The number of steps taken."""
        return int(self._step.value)

    def step(self, loss: Node, wrt: Any = None) -> Node:
        """Inside a traced function: take one step down `loss` at each call. Gives `loss`.

        The updates are those of `minimize`, and are made whether or not the result is used. They
        take effect when the call ends, so two steps in one call cannot share a weight.

        >>> w, optimizer = gorg.variable(1.0), gorg.optim.SGD(0.25)
        >>> step = gorg.jit(lambda target: optimizer.step((w - target) ** 2))
        >>> step(3.0), w.value
        (np.float64(4.0), array(2.))
        """
        return stepped(loss, lambda: self.minimize(loss, wrt))

    def minimize(self, loss: Node, wrt: Any = None) -> Updates:
        """The updates of one step down `loss`, by default for the trainable variables it uses."""
        return self.apply_gradients(gradients_by_variable(loss, wrt))

    def apply_gradients(self, grads_by_variable: Mapping[Any, Any]) -> Updates:
        """The updates of one step along these gradients. Frozen variables are left out."""
        grads = checked_updates(grads_by_variable)
        for weight in grads:
            if not may_be_float(weight):
                refuse(f"only a float variable can be trained, and {weight} is not one")
        grads = {weight: grad for weight, grad in grads.items() if weight.trainable}
        if not grads:
            refuse("none of these variables is trainable")

        require_mode(grads.values())
        grads = self._clipped({x: reals.as_reals(grad, x) for x, grad in grads.items()})
        updates = {self._step: self._step + 1}
        for dtype, alike in by_dtype(grads).items():
            updates |= self._updates(alike, self._rate_in(dtype))

        proposal = Proposal(updates, Origin.here(), self._step)
        scope.propose(proposal)
        for value in updates.values():
            # A rule of the user's may hand on a node that it did not make, such as the gradient.
            if value._application and value._serial >= updates[self._step]._serial:
                value._application.proposal = proposal
        return Updates(updates)

    def _updates(self, grads: ByVariable, rate: Node) -> ByVariable:
        # Each weight counts its own steps, since it may have been frozen for some of them. What
        # follows from the counts is computed as vectors, so it costs no kernel for each weight.
        counts = [state["step"] for state in map(self._state_of, grads) if "step" in state]
        factors = self._factors(rate, stack(counts).astype(rate.dtype)) if counts else {}
        updates = {count: count + 1 for count in counts}
        for place, (weight, grad) in enumerate(grads.items()):
            state = self._state_of(weight)
            unrounded = state.get(reals.UNROUNDED)
            if unrounded is None:
                value = reals.as_reals(weight, weight)
            else:
                value = reals.restored(weight, unrounded)
            if self._weight_decay:
                grad = grad + self._weight_decay * value
            if self._l1:
                grad = grad + self._l1 * sign(value)
            own = {name: vector[place] for name, vector in factors.items()}
            value, new = self._update(value, grad, rate, {**state, **own})
            updates[weight] = reals.from_reals(value, weight)
            updates |= {state[name]: each for name, each in new.items()}
            if unrounded is not None:
                updates[unrounded] = value
        return updates

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        """The state of a weight before its first step, given zeros of its type."""
        raise NotImplementedError

    def _factors(self, rate: Node, steps: Node) -> State:
        """For a rule whose state has a "step": what `_update` needs of the steps taken so far."""
        raise NotImplementedError

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        """The new weight and its new state, from the old state together with the factors."""
        raise NotImplementedError

    def _state_of(self, weight: Variable) -> dict[str, Variable]:
        """Made when first asked for, so that building a step again finds the same variables."""
        if weight not in self._state:
            self._state[weight] = self._new_state(weight, weight.name)
        return self._state[weight]

    def _first_state(self, weight: Variable) -> dict[str, np.ndarray]:
        zeros = reals.zeros_for(weight)
        return self._start(zeros) | ({reals.UNROUNDED: zeros} if reals.is_narrow(weight) else {})

    def _new_state(self, weight: Variable, name: str | None) -> dict[str, Variable]:
        prefix = "" if name is None else f"{name}."
        start = self._first_state(weight)
        return {key: variable(value, prefix + key, trainable=False) for key, value in start.items()}

    def _clipped(self, grads: ByVariable) -> ByVariable:
        limit = self._clip_value
        if limit is not None:
            grads = {weight: clip(grad, -limit, limit) for weight, grad in grads.items()}
        if self._clip_norm is not None:
            widest = np.result_type(*map(reals.working_dtype, grads))
            squares = (astype((grad * grad).sum(), widest) for grad in grads.values())
            norm = sqrt(functools.reduce(operator.add, squares))
            factor = clip(self._clip_norm / (norm + 1e-6), max=1)  # With PyTorch's epsilon.
            grads = {weight: grad * factor.astype(grad.dtype) for weight, grad in grads.items()}
        return grads

    def _rate_in(self, dtype: Any) -> Node:
        if not callable(self._rate):
            if dtype not in self._rates:
                first = dtype.type(self._rate)
                self._rates[dtype] = variable(first, "learning_rate", trainable=False)
            return self._rates[dtype]
        rate = floating(python.apply(self._rate, self._step))
        # Floats that the schedule left open would default to f64, which a device may not have.
        for node in ancestors([rate]):
            if isinstance(node.dtype, DTypeVar) and is_float(node.dtype):
                require_dtype(node, dtype, "a schedule cannot use {}")
        rate = astype(rate, dtype)
        require_type(rate, TensorType(dtype, Shape()), "a schedule gives a scalar, not {}")
        return rate

    def _schedule_state(self) -> list[Variable]:
        """The variables that the schedule reads, in the order that they were made."""
        if not callable(self._rate):
            return []
        rate = as_node(python.apply(self._rate, self._step))
        return in_order(set(_variables_of(rate)) - {self._step})


def stepped(loss: Node, minimize: Callable[[], Updates]) -> Node:
    """`loss`, once the trace in progress is bound to commit the updates."""
    if scope.innermost().effects is None:
        refuse(
            "it works only inside a function that gorg.jit is tracing for a call on arrays. For a"
            " graph that is built by hand, pass updates=optimizer.minimize(loss) to gorg.compile"
        )
    scope.add_effect(carrier(loss, checked_updates(minimize())))
    return as_node(loss)


def gradients_by_variable(loss: Node, wrt: Any) -> ByVariable:
    loss = as_node(loss)
    scalar = TensorType(loss.dtype, Shape())
    require_type(loss, scalar, "the loss must be a scalar, not {}; take its mean or sum")
    if wrt is None:
        used = [x for x in _variables_of(loss) if may_be_float(x)]
        wrt = [x for x in used if x.trainable]
        if not wrt:
            if any(x._is_frozen for x in used):
                refuse("every weight that the loss uses is frozen; unfreeze() some")
            refuse("the loss uses no trainable variable; make weights with gorg.variable")
    elif hasattr(type(wrt), "named_parameters"):
        refuse("wrt holds variables, and is no module; pass its .parameters()")
    elif isinstance(wrt, Iterator | ValuesView):
        wrt = list(wrt)
    variables = tree.leaves(wrt)
    if not variables:
        refuse("wrt holds no variable; an iterator of them can be used only once")
    grads = checked_updates(dict(zip(variables, gradients(loss, variables), strict=True)))
    if loss not in varying_nodes(between(variables, [loss]), variables)[0]:
        refuse(
            "the loss has no gradient by any of the weights being trained: either it does not use"
            " them, or only through argmax, a comparison, an integer or stop_gradient"
        )
    require_mode([loss])
    return grads


def by_dtype(grads: ByVariable) -> dict[Any, ByVariable]:
    """By the dtype that their updates are worked out in."""
    groups: dict[Any, ByVariable] = {}
    for weight, grad in grads.items():
        groups.setdefault(reals.working_dtype(weight), {})[weight] = grad
    return groups


def in_order(variables: Iterable[Variable]) -> list[Variable]:
    """As they were made, which unlike the order of a set is the same in every process."""
    return sorted(variables, key=lambda variable: variable._serial)


def _variables_of(node: Node) -> list[Variable]:
    return [used for used in ancestors([node]) if isinstance(used, Variable)]

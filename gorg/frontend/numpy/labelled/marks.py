"""The stand-in for a labelled array, and the ways into and out of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy.labelled import forms
from gorg.frontend.numpy.labelled.forms import Family, Form
from gorg.frontend.python.session import Mode, current, holds_symbols, leaves_of, need
from gorg.graph import places
from gorg.graph.node import Node, as_node
from gorg.graph.protocols import Marked
from gorg.ops.effects.checking import require

CHANGING = ("insert", "ito", "pop", "update")
"""The methods that change a labelled array, besides those that are given `inplace=True`."""


@attrs.define(eq=False, repr=False)
class Labelled(Marked):
    """The modules beside this one give it its operators, attributes and items."""

    _node: Node
    _held: Any

    @property
    def _form(self) -> Form:
        if not isinstance(self._held, Form):
            need(None, "the labels of this array depend on the data", "convert it with np.asarray")
        return self._held

    @property
    def _kind(self) -> type:
        return self._form.kind

    def _as_array(self) -> Node:
        return as_node(plain(self))

    def _refuse_to_last(self) -> NoReturn:
        refuse(self, "storing or printing it")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            refuse(self, f"an assignment to .{name}")
        object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self._node)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        refuse(self, "an assignment to an element")

    def __contains__(self, key: Any) -> NoReturn:
        refuse(self, "`in`")

    def __bool__(self) -> bool:
        return refuse(self, "a test of truth")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse(self, "this function")


def advice_for(x: Labelled) -> str:
    return f"convert it with {x._form.conversion}"


def refuse(x: Labelled, what: str) -> NoReturn:
    need(
        None, f"{what} would not treat a {x._form.kind.__name__} as its library does", advice_for(x)
    )


def check(x: Labelled, condition: Any, problem: str) -> None:
    message = f"a {x._form.kind.__name__} {problem}; {advice_for(x)}"
    require(as_node(condition), BadValueError, message)


def marked(node: Any, form: Form | None) -> Any:
    """An element is a plain number, unless it may have units."""
    if form is None or not isinstance(node, Node) or not (node.ndim or form.family is Family.OTHER):
        return node
    return current().outside.made(Labelled(node, form), depth=0)


def derived(x: Labelled, node: Any, **changes: Any) -> Any:
    unknown = (None,) * len(x._form.dtypes)
    return marked(node, x._form.but(**{"dtypes": unknown, **changes}))


def plain(value: Any) -> Any:
    """For a use in which the library itself would take the elements, by position."""
    if not isinstance(value, Labelled):
        return value
    if value._form.family is Family.OTHER:
        refuse(value, "this")
    return value._node


def is_buffer(value: Any) -> bool:
    return isinstance(value, Labelled) and value._form.family is Family.BUFFER


def unbuffered(value: Any) -> Any:
    """As NumPy takes it: an `array.array` or the like is an array, also in a list."""
    if type(value) in (list, tuple):
        return type(value)(map(unbuffered, value))
    return value._node if is_buffer(value) else value


def stripped(value: Any) -> Any:
    """The elements, of whatever it is."""
    return value._node if isinstance(value, Labelled) else value


def like(node: Any, model: Any, without: int | None = None) -> Any:
    """What a transform passes for its argument `model`, or for one slice along an axis of it."""
    if node is model:
        return node
    form = model._form if isinstance(model, Labelled) else forms.form_of(model)
    if form is not None and without is not None and form.axes:
        form = form.but(**without_axis(form, without % len(form.axes)))
    return marked(node, form)


def without_axis(form: Form, axis: int) -> dict[str, Any]:
    return {
        "axes": form.axes[:axis] + form.axes[axis + 1 :],
        "names": form.names[:axis] + form.names[axis + 1 :],
        "dtypes": (),
    }


def adopted(value: Any) -> Any:
    """A captured value, which is about to meet a node."""
    if type(value) in (list, tuple):
        return type(value)(map(adopted, value))
    form = forms.form_of(value)
    if form is None:
        return value
    current().outside.survey(value)
    current().require_known(value)
    array = forms.elements(value)
    if array is None:
        problem = f"this {form.kind.__name__} has elements that are masked, missing or no numbers"
        need(None, problem, f"convert it with {form.conversion}")
    return Labelled(as_node(array.copy()), form)


def is_labelled(value: Any) -> bool:
    return type(value) is Labelled or forms.family_of(value) is not None


def is_unmarked(value: Any) -> bool:
    """Whether it is the library's own, in a trace. To a graph built by hand it is plain data."""
    if isinstance(value, Node | Labelled) or places.current.get() is None:
        return False
    return forms.family_of(value) is not None and current().mode is not Mode.BUILDING


def require_changeable(owner: Any, value: Any = None) -> None:
    """The library's own code is about to change it, once, with nothing that could undo that."""
    if type(owner).__module__ == "pandas.core.indexing":  # `s.loc`, say.
        owner = owner.obj
    if not is_unmarked(owner) and not isinstance(owner, np.matrix):
        return
    session = current()
    is_array = isinstance(owner, np.ndarray)
    birth = session.arrays.root_of(owner).birth if is_array else session.outside.birth_of(owner)
    if birth < session.threshold or holds_symbols(value) or isinstance(value, Labelled):
        form = forms.form_of(owner)
        advice = f"convert it with {form.conversion if form else 'np.asarray'}, and change a copy"
        site = session.regions[-1].site if session.regions and birth >= 0 else None
        need(value, f"this {type(owner).__name__} cannot be changed in place", advice, site=site)


def is_involved(operands: Any, resolve: Callable[[Any], Any]) -> bool:
    """Whether an operation on them is this module's. `resolve` gives the node for an array."""
    leaves = list(leaves_of(operands))
    if any(type(leaf) is Labelled for leaf in leaves):
        return True
    if not any(forms.family_of(leaf) for leaf in leaves):
        return False
    return holds_symbols([resolve(leaf) for leaf in leaves if type(leaf) is np.ndarray] + leaves)


def is_whole(operands: Sequence[Any]) -> bool:
    return all(np.dtype(as_node(x).dtype).kind in "biu" for x in operands)


def all_plain(value: Any) -> Any:
    return type(value)(map(all_plain, value)) if type(value) in (list, tuple) else plain(value)


def define(name: str, method: Callable[..., Any]) -> None:
    setattr(Labelled, f"__{name}__", method)

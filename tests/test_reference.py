"""docs/reference.md lists the public names and signatures, and so pins them.

`python -m tests.test_reference` writes it again from the docstrings. Read the diff: a name or a
parameter may be added, and none may go or change its meaning.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import attrs

import gorg

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
NAMESPACES = [
    "gorg",
    "gorg.types",
    "gorg.tree",
    "gorg.ops",
    "gorg.fft",
    "gorg.linalg",
    "gorg.random",
    "gorg.nn",
    "gorg.nn.init",
    "gorg.optim",
    "gorg.optim.schedules",
    "gorg.onnx",
    "gorg.onnx.backend",
    "gorg.distributed",
]
# Their other attributes are the compiler's.
OPAQUE = (BaseException, gorg.types.Scheme, gorg.types.Type)
MADE_BY_GORG = (gorg.Executable, gorg.Node, gorg.optim.Optimizer, *OPAQUE)
# The first two exist only to say what to write instead.
UNLISTED = {"item", "tolist", "lower"}
HEAD = """# Reference

Every public name, with its parameters and the start of its docstring. `help(name)` has the rest. A
program that uses these keeps working in later releases. Any other module may change.

`python -m tests.test_reference` writes this page, and the tests fail if it differs from the code.
"""


def parameters(function, is_method=False):
    signature = inspect.signature(function)
    listed = [x.replace(annotation=x.empty) for x in signature.parameters.values()][is_method:]
    text = str(inspect.Signature(listed))
    return re.sub(r"<(?:function|class|object)\b[^>]*>", "...", text)


def summary(value):
    """The first paragraph, and the second too if the first is only a type."""
    first, *rest = (inspect.getdoc(value) or "").partition(">>>")[0].split("\n\n")
    text = f"{first}: {rest[0]}" if rest and re.fullmatch("`[^`]*`", first) else first
    return " ".join(text.split()).removesuffix(":").replace("|", r"\|")


def row(name, value, is_method=False):
    if inspect.isclass(value) and issubclass(value, BaseException):
        name += f"({', '.join(base.__name__ for base in value.__bases__)})"
    elif callable(value) and value not in MADE_BY_GORG:
        name += parameters(value, is_method)
    return f"| `{name}` | {summary(value)} |"


def grouped(title, names):
    return [f"| {', '.join(f'`{name}`' for name in names)} | {title} |"] if names else []


def names_in(kind):
    """What a built-in op adds to `Op`, besides its parameters, is the compiler's."""
    if issubclass(kind, gorg.Op) and kind is not gorg.Op:
        return sorted(attrs.fields_dict(kind))
    return dir(kind)


def members(kind, public):
    """Rows, less those of another public class that it derives from."""
    inherited = {name for base in kind.__mro__[1:] if base in public for name in dir(base)}
    rows, attributes, numpys = [], [], []
    for name in names_in(kind):
        member, full = inspect.getattr_static(kind, name), f"{kind.__name__}.{name}"
        is_described = (callable(member) or isinstance(member, property)) and summary(member)
        if name.startswith("_") or name in inherited | UNLISTED:
            continue
        if is_described and summary(member).startswith("As NumPy's"):
            numpys.append(full)
        elif is_described or callable(member):
            rows.append(row(full, member, is_method=True))
        else:
            attributes.append(full)
    return [*grouped("Attributes.", attributes), *rows, *grouped("As NumPy's.", numpys)]


def section(module, public):
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    lines = [f"## `{module.__name__}`", "", "| Name | Meaning |", "|---|---|"]
    constants = [k for k, x in values.items() if not (callable(x) or inspect.ismodule(x))]
    lines += grouped("Constants and dtypes.", constants)
    for name, value in values.items():
        if inspect.ismodule(value):
            assert value.__name__ in NAMESPACES, f"{value.__name__} is missing from NAMESPACES"
        elif callable(value):
            lines.append(row(name, value))
        if inspect.isclass(value) and not issubclass(value, OPAQUE) and value.__name__ == name:
            lines += members(value, public)
    return "\n".join([*lines, ""])


def page():
    modules = [importlib.import_module(name) for name in NAMESPACES]
    values = [getattr(module, name) for module in modules for name in module.__all__]
    public = set(filter(inspect.isclass, values))
    return "\n".join([HEAD, *(section(module, public) for module in modules)])


def test_the_page_is_the_public_interface(tmp_path):
    written = tmp_path / "reference.md"
    subprocess.run([sys.executable, "-m", __name__, written], cwd=PAGE.parents[1], check=True)
    assert written.read_text("utf-8") == PAGE.read_text("utf-8")


if __name__ == "__main__":
    sys.modules["gorg.distributed.world"] = mock.Mock()  # Importing it would start MPI.
    Path(*sys.argv[1:] or [PAGE]).write_text(page(), "utf-8")

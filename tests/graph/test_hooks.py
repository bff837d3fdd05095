import ast
from pathlib import Path

import pytest

import gorg
from gorg.graph import hooks

SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in Path(*gorg.__path__).rglob("*.py")}


def attributes():
    for path, module in SOURCES.items():
        for part in ast.walk(module):
            if isinstance(part, ast.Attribute):
                yield path, part


def test_every_name_that_is_reached_through_a_hook_is_there():
    used = set()
    for _, part in attributes():
        match part:
            case ast.Attribute(ast.Attribute(ast.Name("hooks"), hook), name):
                used.add((hook, name))
    assert [(hook, name) for hook, name in used if not hasattr(getattr(hooks, hook), name)] == []
    listed = {name for name, value in vars(hooks).items() if isinstance(value, hooks.Hook)}
    reached = {part.attr for _, part in attributes() if getattr(part.value, "id", "") == "hooks"}
    assert reached == listed


@pytest.mark.parametrize("name", ["_getframe", "currentframe", "f_back", "f_locals", "tb_frame"])
def test_one_module_reads_the_stack(name):
    assert {path.name for path, part in attributes() if part.attr == name} <= {"frames.py"}

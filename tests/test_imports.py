"""The size of import circles, which no contract of import-linter can bound."""

import ast
from pathlib import Path

import networkx

ROOT = Path(__file__).parents[1]
MOST_FILES_IN_A_CIRCLE = 4


def imported(source, modules):
    """Those of `modules` that it imports anywhere: in functions and for type checkers too."""
    names = set()
    for statement in ast.walk(ast.parse(source)):
        if isinstance(statement, ast.Import):
            names.update(alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            assert statement.level == 0, "a relative import would not be counted"
            for alias in statement.names:
                submodule = f"{statement.module}.{alias.name}"
                names.add(submodule if submodule in modules else statement.module)
    return names.intersection(modules)


def circles(sources):
    """Each largest set of modules that all reach one another, given their sources by name."""
    graph = networkx.DiGraph({name: imported(text, sources) for name, text in sources.items()})
    components = networkx.strongly_connected_components(graph)
    return [sorted(component) for component in components if len(component) > 1]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_circle_is_large():
    sources = {module_name(path): path.read_text("utf-8") for path in ROOT.glob("gorg/**/*.py")}
    assert "gorg.graph.node" in sources
    assert [circle for circle in circles(sources) if len(circle) > MOST_FILES_IN_A_CIRCLE] == []


def test_every_form_of_import_counts():
    sources = {
        "p": "import p.a",
        "p.a": "def f():\n    from p import b",
        "p.b": "if TYPE_CHECKING:\n    from p.c import Name",
        "p.c": "from p import name",
        "p.outside": "import p, os",
    }
    assert circles(sources) == [["p", "p.a", "p.b", "p.c"]]

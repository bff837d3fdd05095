"""Pictures of graphs as DOT, as GraphML, and in a notebook, where Graphviz lays them out."""

from __future__ import annotations

import html
import re
import subprocess
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

from gorg.compiler.executable import Executable
from gorg.compiler.freeze import reachable
from gorg.graph.walk import flatten_nodes
from gorg.io.picture import Box, Picture, picture

# A notebook shows text in place of a picture that is larger or slower than this.
_MAX_BOXES = 300
_MAX_ARROWS = 1000
_MAX_SECONDS = 5
_MAX_LINE = 60
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_COLOURS = {
    "input": "#cfe5fa",
    "variable": "#fde6b3",
    "constant": "#ececec",
    "parameter": "#e4f0fb",
    "op": "#ffffff",
    "gradient": "#fbe3e1",
    "output": "#d3eed3",
}
_SETTINGS = (
    "graph [fontname=Helvetica, fontsize=11, nodesep=0.25, ranksep=0.3, labeljust=r]",
    'node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", color="#707070",'
    ' margin="0.08,0.02", height=0.3]',
    'edge [fontname=Helvetica, fontsize=9, color="#707070", fontcolor="#707070", arrowsize=0.6]',
)
_FRAME = 'style="rounded,filled"; fillcolor="#5b7db114"; color="#8ea3c4"'


def picture_of(outputs: Any) -> Picture:
    if isinstance(outputs, Executable):
        frozen = outputs._frozen
        named = dict(zip(outputs._structure.names("output"), frozen.outputs, strict=True))
        return picture(named, {**frozen.updates, **frozen.overwrites}, frozen.typing.types)
    nodes, structure = flatten_nodes(outputs)
    named = dict(zip(structure.names("output"), nodes, strict=True))
    return picture(named, reachable(nodes, {})[1])


def to_dot(outputs: Any) -> str:
    """The graph of a nest of nodes, or of an executable, in Graphviz's language.

    Each call has a box with its type and line, and each body of a loop or a branch is a cluster.
    Dashed arrows are updates and next carries.

    >>> x = gorg.input("x", "f32[n]")
    >>> print(gorg.to_dot(gorg.tanh(x)))
    digraph {...tanh...f32[n]...n0 -> n1...}
    """
    return _dot(picture_of(outputs))


def to_graphml(outputs: Any) -> str:
    """What `to_dot` gives, as GraphML. A node's data are its `kind`, `label`, `type` and `line`.

    >>> print(gorg.to_graphml(gorg.tanh(gorg.input("x", "f32[n]"))))
    <graphml ...<data key="label">tanh</data>...</graphml>
    """
    drawn = picture_of(outputs)
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    for key in ("kind", "label", "type", "line", "role"):
        owner = "edge" if key == "role" else "node"
        SubElement(root, "key", {"id": key, "for": owner, "attr.name": key, "attr.type": "string"})

    def described(element: ElementTree.Element, **data: str) -> ElementTree.Element:
        for key in filter(data.get, data):
            SubElement(element, "data", key=key).text = _printable(data[key])
        return element

    names = _names(drawn)
    graphs = [root]
    for number, (frame, opens) in enumerate(drawn.frames()):
        if not opens:
            graphs.pop()
            continue
        holder = graphs[-1]
        if frame is not drawn.whole:
            # yEd and NetworkX look inside a node only if it says this.
            group = {"id": f"body{number}", "yfiles.foldertype": "group"}
            holder = SubElement(holder, "node", group)
            described(holder, kind="body", label=frame.title, line=frame.place)
        graphs.append(SubElement(holder, "graph", id=f"graph{number}", edgedefault="directed"))
        for box in frame.boxes:
            element = SubElement(graphs[-1], "node", id=names[box])
            described(element, kind=box.kind, label=box.title, type=box.type, line=box.place)
    for arrow in drawn.arrows:
        edge = SubElement(root[-1], "edge", source=names[arrow.start], target=names[arrow.end])
        described(edge, role=arrow.role)
    ElementTree.indent(root)
    return str(ElementTree.tostring(root, "us-ascii"), "ascii")


def mime_bundle(shown: object) -> dict[str, str]:
    """What a notebook may show of a node or an executable."""
    bundle = {"text/plain": repr(shown)}
    drawn = picture_of(shown)
    if len(_names(drawn)) > _MAX_BOXES or len(drawn.arrows) > _MAX_ARROWS:
        return {"text/plain": f"{shown!r}, which is too large to draw here; see gorg.to_dot"}
    try:
        done = subprocess.run(
            ["dot", "-Tsvg"],
            input=_dot(drawn).encode(),
            capture_output=True,
            timeout=_MAX_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return bundle
    return bundle | {"image/svg+xml": done.stdout.decode()}


def _names(drawn: Picture) -> dict[Box, str]:
    boxes = (box for frame, opens in drawn.frames() if opens for box in frame.boxes)
    return {box: f"n{number}" for number, box in enumerate(boxes)}


def _printable(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def _label(title: str, type: str, place: str) -> str:
    def line(text: str, font: str) -> str:
        text = text if len(text) <= _MAX_LINE else f"{text[: _MAX_LINE - 3]}..."
        # Graphviz looks for its own escapes, such as \N, even after it has read the entities.
        text = html.escape(_printable(text).replace("\n", "\\n").replace("\\", "\\\\"))
        return f"<tr><td><font {font}>{text}</font></td></tr>"

    fonts = 'face="Helvetica-Bold"', 'point-size="10"', 'point-size="8" color="#707070"'
    parts = zip((title, type, place), fonts, strict=True)
    rows = "".join(line(text, font) for text, font in parts if text)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _dot(drawn: Picture) -> str:
    names = _names(drawn)
    lines = ["digraph {", *_SETTINGS]
    for number, (frame, opens) in enumerate(drawn.frames()):
        if frame is not drawn.whole:
            label = _label(frame.title, "", frame.place)
            lines.append(f"subgraph cluster{number} {{ label={label}; {_FRAME}" if opens else "}")
        for box in frame.boxes if opens else ():
            label = _label(box.title, box.type, box.place)
            lines.append(f'{names[box]} [label={label}, fillcolor="{_COLOURS[box.kind]}"]')
    for arrow in drawn.arrows:
        start = names[arrow.start]
        end = names[arrow.end]
        style = ""
        if arrow.role in ("next", "update"):  # Drawn backwards, so that it does not turn the flow.
            start, end = end, start
            style = ", style=dashed, dir=back"
        label = f' [label=" {arrow.role}"{style}]' if arrow.role else ""
        lines.append(f"{start} -> {end}{label}")
    return "\n".join([*lines, "}"])

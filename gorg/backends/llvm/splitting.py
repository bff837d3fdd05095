"""Cutting the text of a module into modules that can be compiled apart, and linked together.

Each function is defined in one part, and declared in the others that mention it. It loses its
internal linkage, since parts may be loaded too far apart for anything but the linker's tables.
"""

from __future__ import annotations

import re

# A part costs a millisecond of its own, and this many lines take about six.
_LEAST_LINES = 120

_FUNCTION = re.compile(r"(?ms)^define (?:internal |external )?(.*?(@[\w.]+)\(.*?) \{$.*?^\}")
_GLOBAL = re.compile(r"(?m)^(?:declare [^@\n]*)?(@[\w.]+).*$")
_NAME = re.compile(r"@[\w.]+")
_VARIABLE = " = internal global "


def parts(text: str, most: int) -> list[str]:
    """Up to `most`, of about equal lengths, with the longest first."""
    count = min(most, text.count("\n") // _LEAST_LINES)
    if count < 2:
        return [text]
    functions = {found[2]: found for found in _FUNCTION.finditer(text)}
    rest = _FUNCTION.sub("", text)
    declared = {found[1]: found[0] for found in _GLOBAL.finditer(rest)}
    declared |= {name: f"declare {found[1]}" for name, found in functions.items()}
    types = _GLOBAL.sub("", rest).strip()

    groups: list[list[str]] = [[] for _ in range(min(count, len(functions)))]
    lengths = [0] * len(groups)
    for name in sorted(functions, key=lambda name: -len(functions[name][0])):
        shortest = lengths.index(min(lengths))
        groups[shortest].append(name)
        lengths[shortest] += len(functions[name][0])

    texts = []
    for group in groups:
        own = "\n\n".join(_external(functions[name]) for name in group)
        used = dict.fromkeys(_NAME.findall(own)).keys() - group
        texts.append("\n".join([types, own, *(_shared(declared[name]) for name in sorted(used))]))
    return sorted(texts, key=len, reverse=True)


def _external(function: re.Match[str]) -> str:
    return f"define {function.string[function.start(1) : function.end()]}"


def _shared(line: str) -> str:
    """Each part has a copy of a constant. Of a variable's copies, the linker keeps one."""
    return line.replace(_VARIABLE, " = weak global ")

"""Users' names as they appear in what gorg writes."""


def printable(name: str) -> str:
    """On one line and fit for UTF-8, which the name of a file need not be. Escapes are Python's."""
    if name.isprintable():
        return name
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in name)

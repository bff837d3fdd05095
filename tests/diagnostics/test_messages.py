"""The messages in messages.txt, word for word.

After a change of wording, `python -m tests.diagnostics.test_messages` rewrites them: read the diff.
"""

import linecache
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import gorg

GOLDEN = Path(__file__).with_name("messages.txt")
PREAMBLE, *_PARTS = re.split(r"^=== (.*)\n", GOLDEN.read_text(), flags=re.MULTILINE)
CASES = {
    title: body.partition("---\n")[::2]
    for title, body in zip(_PARTS[::2], _PARTS[1::2], strict=True)
}


def run(program, *, with_source=True):
    """Run it as model.py, and give its names and what it raised."""
    linecache.cache["model.py"] = (0, None, program.splitlines(True) * with_source, "model.py")
    names = {"gorg": gorg, "np": np}
    try:
        with warnings.catch_warnings(action="error"):
            exec(compile(program, "model.py", "exec"), names)
    except (gorg.GorgError, gorg.BroadcastWarning) as error:
        return names, error
    raise AssertionError(f"nothing was raised by:\n{program}")


def message(program, **options):
    error = run(program, **options)[1]
    return f"{type(error).__name__}:\n{error}\n"


@pytest.mark.parametrize("title", CASES)
def test_message(title):
    program, expected = CASES[title]
    assert message(program) == expected.rstrip("\n") + "\n"


@pytest.mark.sample(title=list(CASES)[::10])
@pytest.mark.parametrize("title", CASES)
def test_without_source_the_cause_and_the_line_remain(title):
    program, expected = CASES[title]
    found = message(program, with_source=False)
    assert re.split(r"   |\n  ", found)[0] == re.split(r"   |\n  ", expected)[0]
    assert re.search(r"model\.py:\d+", found)[0] == re.search(r"model\.py:\d+", expected)[0]


def test_no_message_shows_internals():
    internal = r"Rearrange|Reshape|Concat|IsLabel|Slice|Cast|Reduce|MatMul|at_least|gorg/|\b_[a-z]"
    assert not re.findall(internal, "".join(expected for _, expected in CASES.values()))


if __name__ == "__main__":
    cases = (f"=== {title}\n{text}---\n{message(text)}" for title, (text, _) in CASES.items())
    GOLDEN.write_text(PREAMBLE + "\n".join(cases))

"""Each pass opens with a program before and after it. These are the graphs that those come from."""

import inspect
import re
import sys
import textwrap

import numpy as np
import pytest

import gorg
from gorg.ir import pipeline
from gorg.ir.builder import Builder
from gorg.ir.kernels import Interface
from gorg.ir.passes import prune
from gorg.ir.printing import Listing
from gorg.ir.stages import Tensor
from gorg.ir.tiling.costs import Machine
from gorg.types.dtypes import F64
from tests.ir.programs import printed_passes, program_of

AVX2 = Machine(vector_bytes=32, registers=16)


def graph(function, *types, **tuning):
    """`function` gives an output, or a list of them and updates."""

    def compile():
        inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
        found = function(*inputs)
        outputs, updates = found if isinstance(found, tuple) else ([found], {})
        program_of(inputs, outputs, updates, **tuning)

    return compile


def recurrence(step):
    return lambda xs, w, start: gorg.scan(lambda h, x: (step(h, x, w), None), start, xs)[0]


def gradient_of_weights(x, g):
    w = gorg.variable(np.ones((30, 20)))
    return gorg.vjp(lambda w: x @ w, w)[1](g)[0]


def doubling(x):
    def turn(i, x):
        return gorg.cond(x[i] > 0, lambda: x.at[i].set(2 * x[i]), lambda: x)

    return gorg.fori_loop(0, x.shape[0], turn, x)


EXAMPLES = {
    "work_under_masks": graph(lambda x, mask: x[mask].sum(), "f64[n]", "bool[n]"),
    "list_positions": graph(lambda mask: gorg.nonzero(mask)[0], "bool[n]", has_routines=True),
    "prove_bounds": graph(lambda table, pixels: table[pixels], "f64[256]", "u8[n]"),
    "inline_views": graph(lambda x, y: x.T @ y, "f64[k, n]", "f64[k, m]"),
    "batch_products": graph(
        recurrence(lambda h, x, w: h * (x @ w)), "f64[t, 64]", "f64[64, 64]", "f64[64]"
    ),
    "transpose_operands": graph(
        recurrence(lambda h, x, w: h @ w.T), "f64[t]", "f64[64, 64]", "f64[b, 64]", machine=AVX2
    ),
    "narrow_reductions": graph(lambda x, y: np.diagonal(x @ y), "f64[n, k]", "f64[k, n]"),
    "merge_contractions": graph(gradient_of_weights, "f64[b, t, 30]", "f64[b, t, 20]"),
    "unroll": graph(lambda x, y: (x * y).sum(), "f64[3]", "f64[3]"),
    "write_out_short_axes": graph(lambda x: x.max(-1), "f64[n, 3]"),
    "split_products": graph(lambda x, y: x @ y, "c128[30, k]", "c128[k, 20]"),
    "inline_producers": graph(lambda x, y: (x * y).sum(), "f64[n]", "f64[n]"),
    "cut_into_strips": graph(
        lambda x, y: (x @ y).max(-1), "f64[4096, 8]", "f64[8, 1024]", cached_side=256
    ),
    "follow_readers": graph(lambda x, y: -(x @ y).T, "f32[n, k]", "f32[k, m]", machine=AVX2),
    "fuse_stages": graph(lambda x: x.max(-1) - x.min(-1), "f64[n, m]"),
    "fuse_rows": graph(lambda x: x / x.sum(-1, keepdims=True), "f64[n, m]"),
    "assign_buffers": graph(doubling, "f64[n]"),
    "write_through_reshapes": graph(lambda x: x.T.reshape(-1), "f64[30, 20]"),
    "cut_batches": graph(
        lambda rates, x: gorg.scan(lambda x, _: (rates * x, None), x, length=300)[0],
        *["f64[65536]"] * 2,
        machine=AVX2,
    ),
    "merge_axes": graph(lambda x, y: x + y, "f64[n, m]", "f64[n, m]"),
    "split_axes": graph(lambda x: gorg.tile(x, 4), "f64[100]"),
    "choose_products": graph(
        lambda x, y: (x[:, :, None] * y).sum(1), "f32[n, k]", "f32[k, m]", machine=AVX2
    ),
    "choose_layouts": graph(lambda x, y: x * y[:, None], "f32[n, 2]", "f32[n]", machine=AVX2),
    "split_reduction": graph(lambda x: x.sum(), "f64[4096]", few_outputs=8),
    "assign_slots": graph(lambda a, v: a @ (a @ (a @ (a @ v))), "f64[n, n]", "f64[n]"),
}


def passes():
    found = re.findall(r"run\((\w+)\.(\w+),", inspect.getsource(pipeline.optimize))
    return {name: getattr(getattr(pipeline, module), name) for module, name in found}


def as_example(before, after):
    """Without labels, with temporaries numbered from 0, and dots for all of `before` again."""
    assert before != after
    after = after.replace(before, "...")
    text = f"{textwrap.indent(before, '    ')}\n\nbecomes\n\n{textwrap.indent(after, '    ')}"
    text = re.sub(r"  # .*", "", text)
    text = re.sub(r"(?m)^( *([a-z]+_\d+|scalars|host call|routine):).*", r"\1", text)
    numbers = {old: k for k, old in enumerate(dict.fromkeys(re.findall(r"tmp\d+", text)))}
    return re.sub(r"tmp\d+", lambda found: f"tmp{numbers[found[0]]}", text)


@pytest.mark.parametrize("name", passes())
def test_a_pass_opens_with_what_it_does(name, capsys, monkeypatch):
    function = passes()[name]
    openings = inspect.getdoc(function) or "", inspect.getdoc(sys.modules[function.__module__])
    monkeypatch.setenv("GORG_PRINT_IR", "1")
    EXAMPLES[name]()
    texts = printed_passes(capsys.readouterr().err)
    position = list(texts).index(name)
    expected = as_example(*list(texts.values())[position - 1 : position + 1])
    bodies = (opening.partition("\n\n")[2] for opening in openings)
    assert any(body.startswith(expected) for body in bodies), f"it should be\n\n{expected}"


def test_pruning_opens_with_what_it_does():
    builder, x = Builder(), Tensor.new(F64, ())

    def body(_, carries):
        a, b = (carry.at(()) for carry in carries)
        return [builder.map((), lambda _: -a), builder.map((), lambda _: a * b)]

    result, _ = builder.loop(9, [x, x], body)
    listing = Listing(Interface((), (x,), (result,), (), {}, {}))
    before, after = map(listing.text, (builder.steps, prune.prune(builder.steps, [result.buffer])))
    assert as_example(before, after) in prune.__doc__

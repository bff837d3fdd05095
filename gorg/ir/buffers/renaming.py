"""Putting buffers somewhere else, in launches of every kind and at any depth."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Buffer, Load
from gorg.ir.kernels import Kernel, Launch, Nest, Store, Swap
from gorg.ir.passes import fuse
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop, Window
from gorg.ir.sizing import Bind
from gorg.ir.stages import Check, HostCall, Routine, Stage, Tensor


def copy_kernel(target: Buffer, source: Buffer, label: str = "copy") -> Kernel:
    return fuse.kernel_of([Stage(target, stages.own_load(source), label)], [target])


def copy_to_window(window: Window, source: Buffer) -> Kernel:
    """All of it that is not skipped."""
    axes = stages.axes_of([x - y for x, y in zip(source.shape, window.skipped, strict=True)])
    index = tuple(axis.size + first for axis, first in zip(axes, window.skipped, strict=True))
    target = Load(source.dtype, window.buffer, tuple(window.at(index)), None)
    return Kernel("map", (Nest(axes, (Store(target, expr.load(source, index)),)),), ("copy",))


def pinned(launches: Iterable[Launch]) -> set[Buffer]:
    """Those that cannot become part of a larger buffer, since not only kernels use them."""
    found: set[Buffer] = set()
    for launch in regions.walk(launches):
        if isinstance(launch, Loop | Branch):
            found.update(kernels.mutated(launch))
            found.update([launch.selector] if isinstance(launch, Branch) else ())
        elif not isinstance(launch, Kernel):
            found.update(launch.reads + launch.writes)
    return found


def renamed(launches: Iterable[Launch], places: Mapping[Buffer, Destination]) -> list[Launch]:
    places = {buffer: place for buffer, place in places.items() if place != Destination(buffer)}
    if not places:
        return list(launches)
    redirect = kernels.redirect(places)

    def new(buffer: Buffer) -> Buffer:
        return places[buffer].buffer if buffer in places else buffer

    def tensors(given: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(attrs.evolve(tensor, buffer=new(tensor.buffer)) for tensor in given)

    def block(old: Block[Launch]) -> Block[Launch]:
        exports = {new(x): attrs.evolve(y, buffer=new(y.buffer)) for x, y in old.exports.items()}
        return Block(tuple(map(launch, old.steps)), exports)

    def launch(old: Launch) -> Launch:
        if places.keys().isdisjoint(old.reads + old.writes):
            return old
        match old:
            case Kernel():
                return old.rewritten(redirect)
            case Check():
                return attrs.evolve(old, culprit=new(old.culprit))
            case Bind():
                return attrs.evolve(old, source=new(old.source))
            case Swap():
                return Swap(new(old.first), new(old.second))
            case HostCall():
                return attrs.evolve(old, inputs=tensors(old.inputs), outputs=tensors(old.outputs))
            case Routine():
                views = tuple(attrs.evolve(x, buffer=new(x.buffer)) for x in old.operands)
                results, extras = (tuple(map(new, some)) for some in (old.results, old.extras))
                return attrs.evolve(old, operands=views, results=results, extras=extras)
            case Loop():
                parts = ((x.initial, x.current, x.following) for x in old.carries)
                carries = tuple(Carry(*map(new, buffers)) for buffers in parts)
                going = old.going and new(old.going)
                return attrs.evolve(old, going=going, carries=carries, body=block(old.body))
        assert isinstance(old, Branch)
        defaults = {new(own): new(first) for own, first in old.defaults.items()}
        arms = tuple(map(block, old.blocks))
        return attrs.evolve(old, selector=new(old.selector), blocks=arms, defaults=defaults)

    return list(map(launch, launches))

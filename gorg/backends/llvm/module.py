"""A whole program as one LLVM module: its kernels and loops, and a `main` that runs them in order.

`main` takes a frame, and gives 0, or 1 more than the number of the launch that failed, or -1 if
Python raised an exception.
"""

from __future__ import annotations

import attrs

from gorg.backends import effort
from gorg.backends.contract import KernelSource
from gorg.backends.llvm import codegen, launching, memory, routines
from gorg.backends.llvm.assembly import Assembly, Fallible, calls_python
from gorg.backends.llvm.frame import Layout
from gorg.backends.llvm.loops import functions
from gorg.backends.llvm.loops.plans import Plans
from gorg.backends.llvm.loops.steps import Steps
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Interface, Launch, Program, after_writes
from gorg.ir.regions import Loop
from gorg.ir.sizing import is_dynamic
from gorg.ir.stages import HostCall, Routine
from gorg.types.sizes import Size


@attrs.frozen
class Module:
    text: str
    kernels: tuple[KernelSource, ...]
    """One from the disk cache has neither these nor its text."""
    target: Target
    interface: Interface
    slots: tuple[tuple[Buffer, ...], ...]
    layout: Layout
    scratch_bytes: frozenset[Size]
    """A thread needs the greatest of these."""
    work: frozenset[Size]
    """Of each kernel that is called, and each loop that threads may share."""
    costs: frozenset[Size]
    exposed_costs: tuple[Size, ...]
    """The `effort.cost` of the same, and of each that runs while variables are being written."""
    fallible: tuple[Fallible, ...]
    """The launches that can fail, by number."""
    late: frozenset[int]
    """The numbers of those that may come after a write to an argument."""
    code: bytes = b""
    """The object files, once it is compiled."""

    @property
    def calls_python(self) -> bool:
        """Besides to poll."""
        has_host_call = any(map(calls_python, self.fallible))
        return has_host_call or any(is_dynamic(x.buffer) for x in self.interface.outputs)

    @property
    def imports(self) -> dict[str, int]:
        """The address of each routine and C function that it calls by name."""
        found = (x.native for x in self.fallible if isinstance(x, HostCall))
        addresses = {function.name: function.address for function in found if function}
        launches = (x for x in self.fallible if isinstance(x, Routine))
        return addresses | routines.addresses(launches, self.target)

    def compiled(self) -> Module:
        return attrs.evolve(self, code=codegen.objects(launching.imported(self.text), self.target))


def generate(program: Program, target: Target, linkage: str = "external") -> Module:
    """`linkage` is that of `main`."""
    return assemble(Assembly(program, target), linkage)


def assemble(assembly: Assembly, linkage: str = "external") -> Module:
    program = assembly.program
    main = _Main(assembly)
    main.run_all(program.launches, assembly.start(main.b, assembly.layout.symbols))
    main.b.do("ret i64 0")
    assembly.define("@gorg_main", "ptr %frame", main.b, "i64", linkage)
    names = assembly.names.items()
    late = set(after_writes(program.launches, program.interface.overwritten))
    return Module(
        text="\n\n".join([memory.ZEROS_DEFINITION, *assembly.definitions, *assembly.declarations]),
        kernels=tuple(KernelSource(name, assembly.sources.get(x, "")) for x, name in names),
        target=assembly.target,
        interface=program.interface,
        slots=program.slots,
        layout=assembly.layout,
        scratch_bytes=frozenset(assembly.scratch),
        work=frozenset(assembly.work),
        costs=frozenset(assembly.costs),
        exposed_costs=tuple(map(effort.cost, assembly.exposed)),
        fallible=tuple(assembly.fallible),
        late=frozenset(number for launch, number in assembly.fallible.items() if launch in late),
    )


class _Main(Steps):
    """It calls a function for each kernel, and for each outermost loop."""

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._plans = Plans(assembly)

    def run_loop(self, loop: Loop[Launch], point: Point) -> None:
        functions.call(self, self._plans, loop, point)

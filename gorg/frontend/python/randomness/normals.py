"""NumPy's `random_standard_normal`, with the same results in a third of the time.

It is a ziggurat. A word of the stream holds a strip, a sign and a magnitude, and 99% of words give
just the magnitude times the strip's width. NumPy branches on the sign, and the wrong guesses are
most of its time. So this does those words with no such branch, and hands any other to NumPy, in a
`bitgen_t` that replays it. The widths are read off NumPy's own results.
"""

from __future__ import annotations

import ctypes

import numpy as np

from gorg.graph import hooks

NAME = "gorg_standard_normal"

_STRIPS = 256
_MAGNITUDES = 2**52
_MAGNITUDE_SHIFT = 9
_TRIAL_DRAWS = 256

# A `bitgen_t` is a pointer to its state, and then these functions of that.
_FIELDS = {"uint64": "i64", "uint32": "i32", "double": "double", "raw": "i64"}

# The state of the one that replays is the real `bitgen_t`, the word, and whether that is used up.
_FORWARD = """\
define internal {result} @next_{name}(ptr %replay) {{
  %real = load ptr, ptr %replay
  %state = load ptr, ptr %real
  %function.at = getelementptr ptr, ptr %real, i64 {place}
  %function = load ptr, ptr %function.at
  %value = call {result} %function(ptr %state)
  ret {result} %value
}}
"""

_DRAW = f"""\
@widths = external global [{_STRIPS} x double]
@limits = external global [{_STRIPS} x i64]
declare double @random_standard_normal(ptr)

define internal i64 @next_replayed(ptr %replay) {{
entry:
  %is_used.at = getelementptr i64, ptr %replay, i64 2
  %is_used = load i1, ptr %is_used.at
  br i1 %is_used, label %later, label %first
first:
  store i1 true, ptr %is_used.at
  %word.at = getelementptr i64, ptr %replay, i64 1
  %word = load i64, ptr %word.at
  ret i64 %word
later:
  %next = call i64 @next_uint64(ptr %replay)
  ret i64 %next
}}

define double @from_word(ptr %real, i64 %word) {{
  %replay = alloca {{ptr, i64, i1}}
  %bitgen = alloca [5 x ptr]
  %partial = insertvalue {{ptr, i64, i1}} zeroinitializer, ptr %real, 0
  %state = insertvalue {{ptr, i64, i1}} %partial, i64 %word, 1
  store {{ptr, i64, i1}} %state, ptr %replay
  %fields = insertvalue [5 x ptr]
      [ptr null, ptr @next_replayed, ptr @next_uint32, ptr @next_double, ptr @next_raw],
      ptr %replay, 0
  store [5 x ptr] %fields, ptr %bitgen
  %drawn = call double @random_standard_normal(ptr %bitgen)
  ret double %drawn
}}

define double @{NAME}(ptr %real) {{
entry:
  %state = load ptr, ptr %real
  %next.at = getelementptr ptr, ptr %real, i64 1
  %next = load ptr, ptr %next.at
  %word = call i64 %next(ptr %state)
  %strip = and i64 %word, {_STRIPS - 1}
  %shifted = lshr i64 %word, {_MAGNITUDE_SHIFT}
  %magnitude = and i64 %shifted, {_MAGNITUDES - 1}
  %limit.at = getelementptr i64, ptr @limits, i64 %strip
  %limit = load i64, ptr %limit.at
  %is_inside = icmp ult i64 %magnitude, %limit
  br i1 %is_inside, label %inside, label %edge
inside:
  %width.at = getelementptr double, ptr @widths, i64 %strip
  %width = load double, ptr %width.at
  %float = sitofp i64 %magnitude to double
  %size = fmul double %float, %width
  %bits = bitcast double %size to i64
  %sign = and i64 %word, {_STRIPS}
  %top = shl i64 %sign, 55
  %signed = xor i64 %bits, %top
  %result = bitcast i64 %signed to double
  ret double %result
edge:
  %drawn = call double @from_word(ptr %real, i64 %word)
  ret double %drawn
}}"""


def quicker(numpys: int) -> int | None:
    """Its address, given that of NumPy's. None if this NumPy turns out to draw in another way."""
    widths = np.zeros(_STRIPS)
    limits = np.zeros(_STRIPS, np.int64)
    hooks.linker.keep_alive((widths, limits))
    fields = enumerate(_FIELDS.items(), 1)
    forwards = (_FORWARD.format(name=name, result=kind, place=k) for k, (name, kind) in fields)
    tables = {"widths": widths.ctypes.data, "limits": limits.ctypes.data}
    imports = {"random_standard_normal": numpys, **tables}
    text = "\n".join([*forwards, _DRAW])
    library = hooks.linker.runtime(text, [NAME, "from_word"], imports, quickly=False)
    address = int(library[NAME])
    draw = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(address)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_uint64)
    from_word = prototype(library["from_word"])
    bits = np.random.PCG64(0)
    bitgen = bits.ctypes.bit_generator

    widths[:] = [from_word(bitgen, 1 << _MAGNITUDE_SHIFT | strip) for strip in range(_STRIPS)]
    # A point is surely under the curve if it is within the strip above. That of the base, which is
    # strip 0, is the last, and the top, which is strip 1, has none. The margin is for rounding.
    with np.errstate(all="ignore"):
        limits[:] = np.roll(widths, 1) / widths * (1 - 1e-9) * _MAGNITUDES
    limits[1] = 0

    # NumPy must take no further word for the greatest magnitudes, and must agree on a stream.
    before = bits.state
    for strip in np.flatnonzero(limits).tolist():
        from_word(bitgen, (int(limits[strip]) - 1) << _MAGNITUDE_SHIFT | strip)
    found = [draw(bitgen) for _ in range(_TRIAL_DRAWS)]
    bits.state = before
    expected = np.random.Generator(bits).standard_normal(_TRIAL_DRAWS)
    return address if found == expected.tolist() else None

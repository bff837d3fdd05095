"""What programs are made of. Each hole names the method of `drawing.Writer` that fills it.

The first hole of a form is its *subject*. `{same}` repeats it, and holes such as `{index}` and
`{stored}` are drawn to suit it. A form that fails on the program's inputs is drawn again, so none
needs to say which dtypes or ranks it takes. A form that is listed twice is twice as likely.

Floats are compared and truncated only after an odd offset, so that two ways to compute one number
do not decide a branch by their rounding.
"""


def _forms(text):
    """Semicolons and line ends separate forms. A bar stands for a line end within one."""
    forms = text.replace("\n", ";").split(";")
    return [form.strip().replace(" |", "\n") for form in forms if form.strip()]


# These follow an array. Advanced indices would make a copy, so they are among the other forms.
SUBSCRIPTS = _forms("""
    [1:]; [:-1]; [1:-1]; [::2]; [1::2]; [::-1]; [:3]; [-2:]; [-2::-2]; [:]; [...]; [{index}]
    [{index}]; [:, {column}]; [:, {column}]; [:, 1:]; [:, :-1]; [::-1, ::2]; [1:, ::-1]; [:2, :2]
    [{index}, 1:]; [::2, {column}]; [:, None]
""")
VIEWS = SUBSCRIPTS + _forms("""
    .T; .T; .T; .ravel(); .ravel(); .reshape(-1); .reshape(-1, 1); [:4].reshape(2, 2)
    .reshape({same}.shape[::-1]); .swapaxes(0, -1)
""")

ARRAYS = _forms("""
    {array} + {like}; {array} - {like}; {array} * {like}; {array} * 0.5; -{array}; abs({array})
    {array} / (1.5 + np.abs({like} * 1.0)); np.sin({array}); np.tanh({array}); {array}.copy()
    np.maximum({array}, {like}); np.cumsum({array}, axis=0)
    np.where({array} > 0.3137, 1, 0.25)
    ({array} + np.where({mask}, {like}, {like})); {vector}[{indices}]; np.roll({array}, 1)
    {matrix} @ {same}[0]; {matrix}.sum(axis=0); {matrix}.max(axis=1); np.outer({vector}, {vector})
    np.clip({array}, 0, 1); ({array} * 1.0).astype({float_dtype}); {array} > 0.3137
""")
MADE = _forms("""
    np.zeros(len({array})); np.zeros({array}.shape, {dtype}); np.ones_like({array}); np.zeros(3)
    np.full({array}.shape, {scalar}); np.arange(len({array})); np.eye(len({array}))
    np.linspace(0, 1, len({array})); np.array([{scalar}, {scalar}, {scalar}]); np.array({array})
    np.array([e * {scalar} for e in {vector}]); {array}.copy(); {array}.flatten()
    np.asarray({array}); np.ascontiguousarray({array}); np.concatenate([{vector}, {vector}])
""")
ELEMENTS = _forms("""
    {vector}[{index}]; {vector}[{index}]; {matrix}[{index}, {column}]; {matrix}[{index}][{column}]
""")
SCALARS = _forms("""
    {scalar} + {scalar}; {scalar} - {scalar}; {scalar} * {scalar}; {real} * 0.5; -{scalar}
    {scalar} / (1.5 + abs({real})); abs({scalar}); min({scalar}, {typed}); max({scalar}, {typed})
    {scalar} if {condition} else {typed}; {integer} or {typed}; {integer} // 2; {integer} % 3
    math.sin({scalar}); math.exp(-abs({real})); math.sqrt(1.0 + abs({real})); np.tanh({real})
    math.floor({real} + 0.0137); round({real} + 0.0137); int({condition}); float({scalar})
    {array}.sum(); {array}.max(); {array}.mean(); len({array}); {vector} @ {peer}; sum({vector})
    {vector}[:{index}].sum(); {array}[{mask}].sum(); {real} ** 2; {integer} & 5; max({vector})
    sum(e * e for e in {vector}); float(sum([e * 1.0 for e in {vector} if e > 0.3137]))
""")
COMPARISONS = _forms("""
    {real} > 0.3137; {real} < 0.1371; {real} < {real} + 0.0137; -0.7131 < {real} <= 0.9173
    {integer} % 2 == 0; {integer} < {integer}; {integer} >= 2; {integer} != 1; {integer} <= 2
    0 <= {integer} < 3; {integer} in (1, 2); {integer} % 3; ({array} > 1.3137).any()
    np.all({array} < 1.7131)
""")
CONDITIONS = COMPARISONS + _forms("""
    {comparison} and {comparison}; {comparison} or {comparison}; not {comparison}
    {comparison} and not ({comparison} or {comparison}); {comparison} and {comparison}
""")

DEFINITIONS = _forms("""
    {new} = {array}; {new} = {part}; {new} = {part}; {new} = {made}; {new} = {made}
    {new} = {computed}; {new} = {computed}; {new} = {scalar}; {new} = {scalar}
    {new} = {literal}
""")
INDEXED_WRITES = _forms("""
    {vector}[{index}] = {item}; {vector}[{index}] {update} {operand}; {array}[{index}:] = {item}
    {matrix}[{index}, {column}] = {item}; {matrix}[{index}][{column}] {update} {operand}
    {array}[:{index}] {update} {operand}; {array}[{index}] {update} {same}[{index}] * {operand}
""")
WRITES = INDEXED_WRITES + _forms("""
    {part} = {stored}; {part} = {stored}; {part} = {peer_stored}; {part} {update} {like}
    {part} {update} {peer}; {array_name} {update} {like}; {array_name} {update} {like}
    {array}[1:] = {same}[:-1]; {array}[:-1] {update} {same}[1:]; {array}[:] = {same}[::-1]
    {array}.fill({item})
    {array}[{mask}] = {item}; {array}[{mask}] {update} {scalar}; {array}[{indices}] = {item}
    {array}[{indices}] {update} {scalar}; {matrix}[{indices}, {column}] = {item}
    {vector}[[0, -1]] = {same}[[-1, 0]]; {vector}[0], {same}[-1] = {same}[-1], {same}[0]
    {matrix}[0], {same}[-1] = {same}[-1], {same}[0]; {array}[{same} > 0.3137] *= 2
    {array}.sort(); np.fill_diagonal({matrix}, {item}); {add_at}; {add_at}; {out}; {out}; {out}
    {array_name} = {fresh}; {swap}; {swap}; {swap}
""")
# In these the subject does not come first, so it is drawn beforehand.
OUTS = _forms("""
    np.add({like}, {peer}, out={same}); np.multiply({same}, {like}, out={same})
    np.sin({peer}, out={same}); np.subtract({peer}, {like}, {same}); np.copyto({same}, {like})
    np.cumsum({same}, axis=0, out={same}); np.subtract({peer}, 1, out={same}, where={mask})
""")
ASSIGNMENTS = _forms("""
    {variable} = {typed}; {variable} = {typed}; {variable} += {typed}; {variable} -= {typed}
    total += {double}; total += {double}; {append}; total += float({computed}.mean())
""")
RAISES = _forms("""
    if {condition}: |    raise RuntimeError("stopped"); assert {condition} or {condition}, "untrue"
    total += 1.0 / (int({integer}) % 4); total += float({vector}[int({integer}) % 7])
    total += math.sqrt({real} + 1.0137)
""")
LOOPS = _forms("""
    for {counter} in range(len({array})); for {counter} in range(1, len({array}))
    for {counter} in range(len({array}) - 1, -1, -1); for {counter} in range(0, len({array}), 2)
    for {counter} in reversed(range({array}.shape[0])); for {counter} in range(3)
    for {counter} in range({integer} % 4); for {new} in {array}; for {new} in {matrix}
    for {new} in reversed({array}); for {counter}, {new} in enumerate({array})
    for {new}, {new} in zip({array}, {array}); for {new} in [{array}, {twin}]
""")

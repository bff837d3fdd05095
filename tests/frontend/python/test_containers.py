"""Dicts, lists and arrays: their order, and changes to them while they are in use."""

import collections

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, around, as_without_jit, jitted
from tests.frontend.python.support import agree, cases


@as_without_jit
def test_popping_a_keyword_keeps_the_order_of_the_rest(jit):
    def f(x, **options):
        rate = options.pop("a")
        return x * rate, list(options)

    return jit(f)(X, z=1, a=2, b=3)


@as_without_jit
def test_keywords_come_in_the_order_given(jit):
    return jit(lambda **options: list(options.values()))(b=2.0, a=1.0)


@as_without_jit
def test_the_first_key_of_a_dict_is_popped(jit):
    entries = {"a": 1, "b": 2}
    return jit(lambda x: x * entries.pop("a"))(X), entries


@as_without_jit
def test_a_key_that_is_popped_and_put_back_comes_last(jit):
    entries = {"a": 1, "b": 2}

    def f(x):
        entries["a"] = entries.pop("a")
        return x

    return jit(f)(X), entries


@as_without_jit
def test_a_key_is_moved_to_the_end_at_each_call(jit):
    entries = collections.OrderedDict(a=1, b=2)

    def f(x):
        entries.move_to_end("a")
        return x

    return around(jit(f), entries.move_to_end, "b"), entries


@as_without_jit
def test_deleting_a_key_again_raises(jit):
    entries = {"a": 1}

    def f(x):
        del entries["a"]
        return x

    g = jit(f)
    g(X)
    with pytest.raises(KeyError) as raised:
        g(X)
    return raised.value.args, entries


@as_without_jit
def test_equal_keys_of_different_types_are_told_apart(jit):
    g = jit(lambda entries: str(list(entries)))
    return g({1: 1.0}), g({True: 1.0})


@as_without_jit
def test_a_loop_over_items_sees_a_change_to_a_later_one(jit):
    entries = {"a": 1.0, "b": 2.0}

    def f(x):
        seen = []
        for key, value in entries.items():
            entries["b"] = entries["b"] + 1
            seen.append((key, value))
        return seen

    g = jit(f)
    return g(X), g(X), g(X)


@as_without_jit
def test_a_loop_over_a_long_list_reaches_what_it_appends(jit):
    def f(x):
        work = list(range(40))
        count = 0
        for _ in work:
            if len(work) < 45:
                work.append(1)
            count += 1
        return x * count

    return jit(f)(X)


@as_without_jit
def test_an_index_past_the_first_length_of_a_growing_list(jit):
    history = [1.0]

    def f(x):
        history.append(x[1])
        return history[1]

    g = jit(f)
    return [g(X + k) for k in range(4)], history


@as_without_jit
def test_zipping_an_iterator_with_itself_gives_pairs(jit):
    def f(x):
        numbered = enumerate(np.arange(6))
        return [(a[0], b[0]) for a, b in zip(numbered, numbered, strict=False)]

    return jit(f)(X)


@as_without_jit
def test_a_generator_goes_to_a_function_that_is_named_like_a_reduction(jit):
    def prod(values):
        result = 1
        for value in values:
            result = result * value
        return result

    return jit(lambda x: prod(value + 1 for value in x))(X)


@as_without_jit
def test_a_bytearray_grows_at_each_turn_of_a_loop(jit):
    def f(x):
        flags = bytearray()
        for _ in range(10):
            flags.append(1)
        return x * len(flags)

    return jit(f)(X)


@as_without_jit
def test_a_bytearray_from_outside_is_written_at_each_call(jit):
    counts = bytearray(3)

    def f(x):
        counts[0] += 1
        return x

    g = jit(f)
    return g(X), g(X), list(counts)


@as_without_jit
def test_a_record_is_written_at_each_turn_of_a_loop(jit):
    def f(x):
        table = np.zeros(2, [("count", float)])
        for _ in range(10):
            table[0]["count"] += 1
        return x * table["count"][0]

    return jit(f)(X)


@as_without_jit
def test_a_record_from_outside_is_a_view_of_its_table(jit):
    table = np.zeros(2, [("rate", float)])
    record = table[0]
    return around(jit(lambda x: x * record["rate"]), table["rate"].fill, 2)


@as_without_jit
def test_ravel_in_memory_order_follows_the_layout(jit):
    state = Thing(grid=np.arange(6.0).reshape(2, 3))
    g = jit(lambda x: state.grid.ravel(order="K") + 0 * x[0])
    return around(g, setattr, state, "grid", np.asfortranarray(state.grid))


@as_without_jit
def test_an_empty_range_is_an_index(jit):
    return jit(lambda x: x[np.argmax(x, axis=0), range(x.shape[1])])(np.ones((3, 0)))


def test_the_identity_of_a_dict_that_the_data_chooses_is_refused():
    a, b = {"value": 1.0}, {"value": 2.0}

    def f(x):
        best = a if x[0] > 1 else b
        return best is b

    with pytest.raises(gorg.GorgError, match="two names hold one container depends on the data"):
        jitted(f)(X)
    assert (a, b) == ({"value": 1.0}, {"value": 2.0})


def test_appending_in_a_loop_over_a_list_of_unknown_length_is_refused():
    def f(x):
        work = [value for value in np.tile(x, 4) if value > 0]
        count = 0
        for value in work:
            if value > 1:
                work.append(value - 1)
            count += 1
        return count

    x = X.copy()
    with pytest.raises(gorg.GorgError, match="a list changes its length in a loop over it"):
        jitted(f)(x)
    np.testing.assert_array_equal(x, X)


def test_storing_an_infinity_among_integers_raises():
    def put(counts, x):
        counts[0] = x[0]

    counts = np.zeros(2, int)
    with pytest.raises(OverflowError):
        put(counts, np.array([np.inf]))
    with pytest.raises(gorg.GorgError, match="an infinity cannot be converted to an integer"):
        jitted(put)(counts, np.array([np.inf]))
    assert counts.tolist() == [0, 0]


def function_picked_by_data(x):
    return [np.sin, np.cos, lambda v: v * 2][int(x[0])](x)


def text_picked_by_data(x):
    return ("low", "middle", "high")[int(x[0])]


def array_of_any_length_picked_by_data(x):
    return [x * 2, x[:2] + 1, None][int(x[0])]


@cases(function_picked_by_data, text_picked_by_data, array_of_any_length_picked_by_data)
def test_the_data_picks_among_items_of_any_kind(f):
    compiled = agree(f, *[(np.array([k, 1.0, 2.0]),) for k in (0, 1, 2, -1, -3, 3)])
    assert compiled.compile_count == 1


@pytest.mark.parametrize("items", [[1.0, 2.0], ["a", "b"], [X, X + 1], [(1, 2.0), (3, 4.0)]])
def test_an_index_past_the_end_of_a_list_is_caught(items):
    def f(x):
        try:
            return items[int(x[0])]
        except IndexError:
            return None

    agree(f, (X,), (X + 2,), (X - 1,))


def through_einsum(x):
    m = np.outer(x, x)
    transposed = np.einsum("ij->ji", m)
    np.einsum("ii->i", m)[:] = -1
    np.einsum("ij->i", m)[:] = 7
    return m, transposed + 0


def partitioned_in_place(x):
    y = x[::-1]
    y.partition(1)
    return x[1]


@cases(through_einsum, partitioned_in_place)
def test_a_change_through_a_view_is_seen(f):
    agree(f, (X,))


def ravel_of_a_like(m):
    y = np.zeros_like(m)
    y.ravel()[0] = 1
    return y


def ravel_after_a_branch(m):
    y = m[:, 0] if m[0, 0] > 0 else m[:, 1]
    y.ravel()[0] = 9
    return y + 0


@cases(ravel_of_a_like, ravel_after_a_branch)
def test_a_change_through_a_ravel_that_may_be_a_copy_is_refused(f):
    with pytest.raises(gorg.GorgError, match="may have copied it"):
        jitted(f)(np.ones((2, 3)).T)


def through_ascontiguousarray(x):
    np.ascontiguousarray(x)[1:] += 1
    np.ascontiguousarray(x, np.float32)[0] = 7


def past_the_end_after_a_check_on_data(x):
    total = 0.0
    try:
        total += x[int(x[1])]
        total += x[5]
    except IndexError:
        total -= 1
    return total


@cases(through_ascontiguousarray, past_the_end_after_a_check_on_data)
def test_conversions_and_fixed_indices_are_numpys(f):
    agree(f, (X,), (X * 4,))


def copy_of_a_view_that_has_changed(x):
    tail = x[1:]
    x += 1
    first, second = np.array(tail), tail.astype(float)
    first *= 2
    second -= 5
    return tail + 0, first, second


def part_of_flat(x):
    part = x.flat[1:]
    part[0] = 9
    x.flat[:2] += 1
    return part


@cases(copy_of_a_view_that_has_changed, part_of_flat)
def test_a_change_to_a_copy_stays_there(f):
    agree(f, (X,))

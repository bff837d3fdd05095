"""No signal handler, forked child or thread sees half an update, or waits for ever."""

import contextlib
import inspect
import itertools
import os
import pickle
import signal
import sys
import threading
import time

import attrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gorg
from gorg.backends import claims
from gorg.backends.opencl.target import Target

pytestmark = pytest.mark.opencl_sample

# Python 3.12 warns of any fork beside threads, which is the very thing under test.
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Stop(BaseException):
    pass


def stop():
    raise Stop


@contextlib.contextmanager
def handling(action):
    old = signal.signal(signal.SIGALRM, lambda *_: action())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)


@contextlib.contextmanager
def after(seconds, action):
    with handling(action):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield


def at_every_moment(work, action, stride=1):
    """Do `work` again and again, with a signal at each place in turn where Python takes one."""
    for moment in itertools.count(0, stride):
        passed = itertools.count()

        def profile(frame, event, callee, moment=moment, passed=passed):
            # Closing a generator counts as a call here, though no handler can run then.
            is_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
            # Nor can one run between a lock's `__enter__` and the block that it guards.
            has_returned = event == "c_return" and callee.__name__ != "__enter__"
            if (is_call or has_returned) and next(passed) == moment:
                signal.raise_signal(signal.SIGALRM)

        with handling(action), contextlib.suppress(Stop):
            sys.setprofile(profile)
            try:
                work()
            finally:
                sys.setprofile(None)
        assert claims._claims in ([], [claims.NONE])
        if next(passed) <= moment:
            return
        yield


def elsewhere(function):
    """Its result on another thread, which must not wait for this one."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(20)
    assert results, "it waits"
    return results[0]


def in_child(check):
    if not (child := os.fork()):
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


class Counters:
    """Two variables, large enough to release the GIL, that a step moves together."""

    def __init__(self, backend, rate=1.0):
        self.a, self.b = gorg.variable(np.zeros(60_000)), gorg.variable(np.zeros(50_000))
        self.rate = gorg.variable(rate)
        updates = {x: x + self.rate for x in (self.a, self.b)}
        self.step = gorg.compile([], [], updates=updates, backend=backend)
        self.step(), self.step()

    def count(self):
        (only,) = np.unique(np.concatenate([self.a.value[::999], self.b.value[::999]]))
        return only


def test_an_interrupt_leaves_all_of_an_update_or_none_and_no_lock(backend):
    state = Counters(backend)
    counts = [state.count()]
    counts += [elsewhere(state.count) for _ in at_every_moment(state.step, stop)]
    assert set(np.diff(counts)) == {0, 1}


def test_a_handler_reads_and_saves_whole_variables_at_any_moment(backend, tmp_path):
    state, seen, model = Counters(backend), [], gorg.nn.Module()
    model.b = gorg.nn.Buffer([1.0])

    def look():
        seen.append(state.count())
        model.save(tmp_path / "model")

    moments = len(list(at_every_moment(state.step, look)))
    assert (len(seen), state.count()) == (moments, 2 + moments + 1)


def test_no_update_is_lost_if_a_handler_takes_a_step_at_any_moment(backend):
    state = Counters(backend)
    moments = len(list(at_every_moment(state.step, state.step)))
    assert state.count() == 2 + 2 * moments + 1


def test_a_step_sees_one_value_of_what_a_handler_assigns_at_any_moment(backend):
    state, rates = Counters(backend), itertools.count(2.0)

    def assign():
        state.rate.value = next(rates)

    before = state.count()
    for _ in at_every_moment(state.step, assign):
        assert state.count() - before in (state.rate.value - 1, state.rate.value)
        before = state.count()


def test_an_interrupted_assignment_is_whole_on_a_device(opencl):
    state = Counters(opencl)
    peek = gorg.compile([], state.a[0], backend=opencl)

    def assign():
        state.a.value = np.full(60_000, -1.0)

    for _ in at_every_moment(assign, stop):
        assert {peek()} == set(state.a.value)
        state.step()


@pytest.mark.parametrize("tracer", [gorg.jit, gorg.grad])
def test_a_handler_is_no_part_of_a_trace_that_it_interrupts(tracer):
    count, seen = gorg.variable(0), []
    tick = gorg.jit(lambda: gorg.with_updates(count + 0, {count: count + 1}))

    def interrupted(x):
        signal.raise_signal(signal.SIGALRM)
        return x

    with handling(lambda: seen.extend([tick(), count.value])):
        assert tracer(interrupted)(1.0) == 1
    assert seen == [0, 1]


def test_a_handlers_exception_is_not_taken_for_a_need_of_exact_sizes():
    def interrupted(x):
        if not isinstance(x.shape[0], int) or x.shape != (2,):
            signal.raise_signal(signal.SIGALRM)
        return x

    function, errors = gorg.jit(interrupted), [TimeoutError()]
    function(np.ones(2))

    def time_out():
        if errors:
            raise errors.pop()

    with handling(time_out), pytest.raises(TimeoutError):
        function(np.ones(3))


def test_other_threads_can_build_graphs_after_an_interrupt_at_any_moment():
    x = gorg.input("x", "f64[n]")
    for _ in at_every_moment(lambda: -x, stop):
        assert elsewhere(lambda: -x).type == x.type


def test_a_transform_outside_jit_makes_all_of_its_updates_or_none():
    a, b = gorg.variable(0.0), gorg.variable(0.0)
    step = gorg.value_and_grad(lambda x: gorg.with_updates(x, {a: a + 1, b: b + 1}))

    def look():
        assert a.value == b.value

    assert list(at_every_moment(lambda: step(1.0), look, stride=7))
    assert a.value > 1


def test_evaluate_reads_its_variables_at_one_moment():
    state = Counters("llvm")
    gap = state.a[0] - state.b[0]
    with repeating(state.step):
        assert not any(gorg.evaluate(gap) for _ in range(100))


@attrs.frozen
class Doubled(gorg.Op):
    def type(self):
        return gorg.types.parse("f64[] -> f64[]")

    def do(self, x):
        return 2 * x


def test_an_interrupt_around_an_op_in_python_is_never_lost(backend):
    x, results, raised = gorg.input("x", "f64[]"), [], []
    function = gorg.compile([x], Doubled()(x) + 1, backend=backend)
    function(0.0), function(0.0)

    def work():
        try:
            results.append(function(3.0))
        except Stop:
            raised.append(True)

    moments = len(list(at_every_moment(work, stop)))
    assert set(results) == {7}
    assert len(raised) >= moments - 2  # Those two are outside the `try`.


def test_an_interrupt_is_not_taken_for_a_lack_of_memory():
    x = gorg.input("x", "f64[]")
    fill = gorg.compile([x], gorg.full((512, 512), x))
    kept = [fill(1.0), fill(1.0)]
    assert list(at_every_moment(lambda: kept.append(fill(1.0)), stop))


def numbers():
    """`0, 1, ...` as long as an input that takes no memory."""
    length = gorg.input("length", "f64[n, 0]")
    return length, gorg.arange(length.shape[0]).astype(gorg.float64)


def of_length(n):
    return np.empty((n, 0))


# Each is one kernel of many minutes, at this length. On a device, the first two have many groups.
LONG_KERNELS = {
    "sum": (lambda r, w: gorg.sin(r[:, None] - r).sum() + w, 300_000),
    "update in place": (lambda r, w: w + gorg.sin(w[:, None] + r).sum(-1), 10**6),
    "one long row": (lambda r, w: w + gorg.sin(r * gorg.ones(r.shape)[:1, None]).sum(-1), 10**11),
    "product": (lambda r, w: w + _wide(r, w).T @ _wide(r, w)[:, :1] @ gorg.ones(1), 10**9),
}


def _wide(r, w):
    return gorg.broadcast_to(w + 1, (r.shape[0], w.shape[0]))


def interrupt_long_kernel(name, backend):
    (length, r), (formula, n) = numbers(), LONG_KERNELS[name]
    w, calls = gorg.variable(np.zeros(40_000)), gorg.variable(0)
    step = gorg.compile([length], [], updates={w: formula(r, w), calls: calls + 1}, backend=backend)
    step(of_length(2))
    before, seen = w.value, []

    def look_and_stop():
        seen.append(elsewhere(lambda: w.value))
        raise Stop

    with after(0.2, look_and_stop), pytest.raises(Stop):
        step(of_length(n))
    assert_array_equal([*seen, w.value], [before, before])
    step(of_length(2))
    assert calls.value == 2


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("name", LONG_KERNELS)
def test_an_interrupt_stops_one_long_kernel_and_changes_nothing(name, threads, monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", threads)
    interrupt_long_kernel(name, "llvm")


@pytest.mark.sample(name=["update in place"])
@pytest.mark.parametrize("name", list(LONG_KERNELS)[:2])
def test_an_interrupt_stops_one_long_kernel_on_a_device(name, opencl):
    interrupt_long_kernel(name, opencl)


@pytest.fixture
def slow(compiled_backend, monkeypatch):
    """Two variables, a step, and a length at which it works on shadows and pauses many times."""
    monkeypatch.setattr(Target, "budget", 10**7)
    length, r = numbers()
    w, rate = gorg.variable(np.zeros(1000)), gorg.variable(1.0)
    mean = (rate * gorg.exp(0 * (w[:, None] + r))).mean(-1)
    step = gorg.compile([length], [], updates={w: w + mean}, backend=compiled_backend)
    return w, rate, step, 200_000 if compiled_backend == "llvm" else 5000


def test_a_long_update_gives_what_a_short_one_does(slow):
    w, _, step, long = slow
    for count, n in enumerate([2, long, long, 2], 1):
        step(of_length(n))
        assert_array_equal(w.value, count)


def test_a_long_call_starts_again_if_a_handler_changes_its_variables(slow):
    w, rate, step, long = slow
    step(of_length(long))

    def meddle():
        rate.value = 10.0
        step(of_length(2))

    with after(0.005, meddle):
        step(of_length(long))
    assert_array_equal(w.value, 21)


@pytest.mark.parametrize("prints", [False, True])
def test_an_op_that_changes_a_variable_in_use_is_refused(backend, prints, capsys):
    w = gorg.variable(0.0)

    class Meddling(Doubled):
        def do(self, x):
            w.value = 5.0
            return x

    new = Meddling()(w) + 1
    shown = gorg.debug_print("{}", new) if prints else new
    step = gorg.compile([], shown, updates={w: new}, backend=backend)
    with pytest.raises(gorg.GorgError, match="changed a variable that this call was using"):
        step()
    assert w.value == 5
    assert len(capsys.readouterr().out.splitlines()) <= prints


@contextlib.contextmanager
def repeating(*functions):
    is_over = threading.Event()

    def repeat(function):
        while not is_over.is_set():
            function()

    threads = [threading.Thread(target=repeat, args=[f], daemon=True) for f in functions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        for thread in threads:
            thread.join()


def test_a_handler_can_assign_while_a_step_waits_for_the_call_that_it_interrupted():
    w, (length, r) = gorg.variable(1.0), numbers()
    step = gorg.compile([], [], updates={w: w + 1})
    reader = gorg.compile([length], gorg.sin(w * r[:, None] - r).sum())
    other = threading.Thread(target=step, daemon=True)

    def assign():
        other.start()
        while not any(claim._request for claim in claims._claims):
            time.sleep(0.001)
        w.value = 5.0
        raise Stop

    with after(0.3, assign), pytest.raises(Stop):
        reader(of_length(300_000))
    other.join()
    assert w.value == 6


@forks
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_fork_beside_steps_gives_the_child_whole_variables(backend):
    state = Counters(backend)

    def check():
        before = state.count()
        state.step()
        return state.count() == before + 1

    with repeating(state.step, state.step):
        assert all(in_child(check) for _ in range(10))


@forks
def test_neither_a_fork_nor_a_reader_waits_for_the_end_of_another_threads_loop():
    is_going, calls = np.ones(1, bool), gorg.variable(0)
    has_started = threading.Event()

    class Going(gorg.Op):
        def type(self):
            return gorg.types.parse("f64[] -> bool[]")

        def do(self, x):
            has_started.set()
            return is_going[0]

    def turn(x):
        return gorg.scan(lambda y, _: (gorg.sin(y), None), x, length=10**7)[0]

    spin = gorg.while_loop(Going(), turn, gorg.constant(1.0))
    thread = threading.Thread(target=gorg.compile([], spin, updates={calls: calls + 1}))
    thread.start()
    try:
        has_started.wait()
        assert calls.value == 0
        assert in_child(lambda: calls.value == 0)
    finally:
        is_going[0] = False
        thread.join()
    assert calls.value == 1


@forks
def test_a_child_that_a_handler_forks_does_not_wait_for_a_kernel_that_it_lacks():
    length, r = numbers()
    function, children = gorg.compile([length], gorg.sin(r[:, None] - r).sum()), []

    def fork():
        children.append(os.fork())
        if children[0]:
            raise Stop

    try:
        with after(0.3, fork), pytest.raises(Stop):
            function(of_length(300_000))
    except gorg.GorgError as error:
        os._exit(0 if "forked" in str(error) else 1)
    assert os.waitpid(children[0], 0)[1] == 0


def test_threads_that_step_and_read_lose_nothing_and_all_get_turns(backend):
    state, steps, wrong = Counters(backend), [], []
    both = gorg.compile([], state.a[-1] - state.b[0], backend=backend)
    with repeating(lambda: steps.append(state.step()), lambda: wrong.append(both())):
        for _ in range(50):
            steps.append(state.step())
        while len(wrong) < 50 or len(steps) < 100:
            time.sleep(0.001)
    assert (state.count(), any(wrong)) == (2 + len(steps), False)


def test_the_value_of_a_variable_cannot_be_edited_in_vain():
    w = gorg.variable(np.zeros(2))
    with pytest.raises(ValueError, match="read-only"):
        w.value[:] = 1
    with pytest.raises(ValueError, match="read-only"):
        w.value[0] += 1
    w.value += 3
    w.value /= 2
    assert repr(w.value) == "array([1.5, 1.5])"
    made = w.value + 1, w.value.copy(), pickle.loads(pickle.dumps(w.value))
    assert all(type(x) is np.ndarray and x.flags.writeable for x in made)
    assert type(w.value.sum()) is np.float64
    assert_array_equal(gorg.jit(np.negative)(w.value), -1.5)

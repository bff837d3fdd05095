"""Saving and loading models, and resuming training."""

import copy
import os
import signal
import stat
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gorg
from gorg import nn, optim
from gorg.io import tensor_files

VERSION_1 = Path(__file__).with_name("checkpoint_v1.safetensors")
"""`Run` after three steps, as the first release saved it. Never write it again."""

X = np.sin(np.arange(24, dtype=np.float32)).reshape(8, 3)
EXTRA = {"epoch": 3, "history": {"loss": np.float32([0.5, 0.25]), 1: (None, np.int8(-1))}}


class Run:
    """Lazy layers, running statistics, dropout, two optimisers and a schedule with state."""

    def __init__(self, seed, backend="llvm"):
        gorg.random.seed(seed)
        self.backend, self.step = backend, None
        self.model = nn.Sequential(
            nn.Linear(None, 4), nn.BatchNorm1d(None), nn.Dropout(0.25), nn.Linear(None, 1)
        )
        self.plateau = optim.schedules.ReduceLROnPlateau(0.1, factor=0.5, patience=1)
        self.optimizers = [optim.Adam(optim.schedules.LinearLR(self.plateau)), optim.SGD(0.1, 0.9)]

    def train(self, steps):
        if self.step is None:
            x = gorg.input("x", "f32[n, 3]")
            loss = ((self.model(x, train=True) - 1) ** 2).mean()
            (adam, sgd), weights = self.optimizers, self.model.parameters()
            updates = adam.minimize(loss, weights[:-2]) | sgd.minimize(loss, weights[-2:])
            self.step = gorg.compile([x], loss, updates=updates, backend=self.backend)
        for _ in range(steps):
            self.step(X)
            self.plateau.step(1.0)
            self.optimizers[1].learning_rate *= 0.9
        return self

    def save(self, path, **extra):
        nn.save_checkpoint(path, self.model, self.optimizers, **extra)
        return safetensors.numpy.load_file(path)

    def load(self, path):
        return nn.load_checkpoint(path, self.model, self.optimizers)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "é.safetensors"


@pytest.fixture(autouse=True)
def _restore_the_seed():
    yield
    gorg.random.seed(0)


def holder(**arrays):
    model = nn.Module()
    for name, array in arrays.items():
        setattr(model, name, nn.Buffer(array))
    return model


def as_bytes(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def test_training_resumes_bit_for_bit_before_or_after_the_step_is_built(path, backend):
    run, other = Run(1, backend).train(4), path.with_name("other")
    run.save(path)
    expected = as_bytes(run.train(5).save(other))
    for make in (lambda: Run(2, backend), lambda: run):
        (resumed := make()).load(path)
        assert as_bytes(resumed.train(5).save(other)) == expected


def test_loading_what_was_saved_before_the_first_step_clears_the_state(path):
    model, optimizer = nn.Linear(3, 1), optim.Adagrad(initial_accumulator_value=2)
    nn.save_checkpoint(path, model, optimizer)
    step = gorg.compile([], [], updates=optimizer.minimize(model(X).sum()))
    found = []
    for _ in range(2):
        nn.load_checkpoint(path, model, optimizer)
        step(), step()
        found.append(as_bytes(model.state_dict()))
    assert (found[0], optimizer.step_count) == (found[1], 2)


def test_version_1_still_loads(path):
    run = Run(2)
    assert repr(run.load(VERSION_1)) == repr(EXTRA)
    assert [each.step_count for each in run.optimizers] == [3, 3]
    assert run.optimizers[1].learning_rate == pytest.approx(0.1 * 0.9**3)
    assert gorg.random.default_generator.state.value[0] == 1
    assert [run.plateau.step(1.0) for _ in range(2)] == [0.05, 0.025]
    run.load(VERSION_1)
    assert as_bytes(run.save(path, **EXTRA)) == as_bytes(safetensors.numpy.load_file(VERSION_1))


def test_the_model_in_a_checkpoint_loads_alone():
    first, second = Run(2).model, Run(3).model
    assert first.load(VERSION_1) == ([], [])
    assert nn.load_checkpoint(VERSION_1, second)["epoch"] == 3
    assert as_bytes(first.state_dict()) == as_bytes(second.state_dict())


def test_extras_come_back_as_they_were(path):
    extra = {
        "numbers": [True, -0.0, float("nan"), float("inf"), 2**200, np.float64(1), np.True_],
        "complex": complex(-0.0, float("inf")),
        "text": "a\ud800\n\0é",
        "lookalikes": [{"tuple": [1]}, {"array": "gorg:random"}, {(1, 2): ()}],
        "arrays": [np.arange(6).reshape(2, 3).T, np.arange(9)[::-2], np.zeros((0, 2)), np.array(1)],
        "numpy": np.random.default_rng(0).bit_generator.state,
    }
    nn.save_checkpoint(path, holder(), **extra)
    assert repr(nn.load_checkpoint(path, holder())) == repr(extra)


def test_every_dtype_and_tied_weights_round_trip_as_a_plain_state_dict(path):
    arrays = {dtype.name: np.arange(2).astype(dtype) for dtype in gorg.types.dtypes.ANY}
    model, blank = holder(**arrays), holder(**{name: x[::-1] for name, x in arrays.items()})
    model.tied, blank.tied = model.int8, blank.int8
    model.cache = nn.Buffer(1.0, persistent=False)
    model.save(str(path))
    blank.load(path)
    expected = as_bytes(arrays | {"tied": arrays["int8"]})
    assert as_bytes(blank.state_dict()) == expected
    pairs = {"complex128": np.float64([[0, 0], [1, 0]])}  # The format has no c128.
    assert as_bytes(safetensors.numpy.load_file(path)) == expected | as_bytes(pairs)


def foreign(dtype, data):
    header = f'{{"w":{{"dtype":"{dtype}","shape":[3],"data_offsets":[0,{len(data)}]}}}}'.encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.mark.parametrize(("dtype", "data"), [("F16", "003e00c000fc"), ("BF16", "c03f00c080ff")])
def test_half_precision_is_widened(dtype, data, path):
    path.write_bytes(foreign(dtype, bytes.fromhex(data)))
    (model := holder(w=np.zeros(3, np.float32))).load(path)
    assert model.w.value.tolist() == [1.5, -2, -np.inf]


def test_a_strict_load_names_each_misfit_and_a_partial_one_returns_them(path):
    holder(fits=1.0, wide=[1.0, 2.0], extra=1.0).save(path)
    model = holder(fits=0.0, wide=[0.0], absent=0.0)
    with pytest.raises(
        gorg.TypeCheckError, match=r"(?s)wide is f32\[2\].*absent is missing.*extra"
    ):
        model.load(path)
    assert model.fits.value == 0
    missing, unexpected = model.load(path, strict=False)
    assert (set(missing), set(unexpected)) == ({"wide", "absent"}, {"wide", "extra"})
    assert model.fits.value == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.optimizers.pop(), "number of optimisers is 2 in .* and 1 here"),
        (lambda run: run.optimizers.reverse(), r"keeps \['exp_avg', .* this SGD keeps"),
        (lambda run: setattr(run, "optimizers", [optim.Adam(), optim.SGD(1, 1)]), "has a schedule"),
        (
            lambda run: setattr(run, "optimizers", [optim.Adam(lambda _: 1), optim.SGD(1, 1)]),
            "schedule keeps other state",
        ),
        (lambda run: run.model.append(nn.Linear(1, 1)), "4.weight is missing"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(change, message, path):
    change(run := Run(2))
    run.model(X)
    before = as_bytes(run.save(path))
    with pytest.raises(gorg.TypeCheckError, match=message):
        run.load(VERSION_1)
    assert as_bytes(run.save(path)) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: b"", "damaged, or is not a safetensors file"),
        (lambda data: data[:-1], "damaged, or is not a safetensors file"),
        (lambda data: b"<!DOCTYPE html><title>404</title>", "is not a safetensors file"),
        (lambda data: b"PK\x03\x04" + data, r"torch\.load"),
        (lambda data: data.replace(b'version":"1"', b'version":"2"'), "version 2 .* upgrade"),
        (lambda data: foreign("F8_E5M2", b"abc"), "'w' in .* has the dtype F8_E5M2"),
    ],
)
def test_a_bad_file_gives_a_format_error(edit, message, path):
    path.write_bytes(edit(VERSION_1.read_bytes()))
    for load in (Run(2).load, holder().load):
        with pytest.raises(gorg.FormatError, match=message):
            load(path)


def test_a_flipped_bit_anywhere_is_found(path):
    nn.save_checkpoint(path, model := holder(w=[1.0, 2.0]), epoch=3)
    data = path.read_bytes()
    for place in range(len(data)):
        damaged = bytearray(data)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(gorg.FormatError):
            nn.load_checkpoint(path, model)


def trained_elsewhere():
    (optimizer := optim.SGD()).minimize(gorg.variable(1.0, "stray"))
    return optimizer


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: nn.save_checkpoint(holder(), path), "start with a path and a Module"),
        (lambda path: nn.save_checkpoint(path, holder(), {}), "optimizer is an optimiser or"),
        (lambda path: nn.save_checkpoint(path, holder(), a=[{1}]), "the extra 'a' holds a set"),
        (lambda path: nn.save_checkpoint(path, holder(), a=np.array("b")), "holds a <U1 array"),
        (lambda path: nn.save_checkpoint(path, holder(), trained_elsewhere()), "'stray'.* not in"),
        (lambda path: nn.Linear(None, 2).save(path), "has no weights yet"),
        (lambda path: holder(**{"gorg:a": 1}).save(path), "reserved"),
        (lambda path: holder().save(path.parent), "is not a file"),
        (lambda path: holder().save(path / "a"), "there is no folder"),
        (lambda path: nn.load_checkpoint(path, holder()), "holds only weights"),
    ],
)
def test_an_error_names_its_cause_and_keeps_the_old_file(save, message, path):
    holder().save(path)
    before = path.read_bytes()
    with pytest.raises((gorg.GorgError, FileNotFoundError), match=message):
        save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


SAVE_WITHOUT_ROOM = """
import resource, signal, sys, gorg
model = gorg.nn.Linear(100, 100)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
model.save(sys.argv[1])
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_save_that_stops_halfway_leaves_the_old_file(is_killed, path):
    holder(w=1.0).save(path)
    before = path.read_bytes()
    command = [sys.executable, "-c", SAVE_WITHOUT_ROOM, path, "SIG_DFL" if is_killed else "SIG_IGN"]
    result = subprocess.run(command, capture_output=True, check=False)
    assert path.read_bytes() == before
    if is_killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert b"OSError: cannot save" in result.stderr
        assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_the_mode_and_follows_a_link(path):
    (plain := path.with_name("plain")).touch()
    holder(w=1.0).save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    os.symlink(path, link := path.with_name("latest"))
    holder(w=2.0).save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert safetensors.numpy.load_file(path)["w"] == 2


@pytest.mark.peer
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_files_go_to_and_from_pytorch(dtype, path, torch):
    from safetensors.torch import load_file, save_file

    layers = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
    theirs = torch.nn.Sequential(*layers, torch.nn.Linear(4, 1))
    blank, ours = copy.deepcopy(theirs).eval(), Run(0).model
    theirs(torch.tensor(X))
    save_file(theirs.to(getattr(torch, dtype)).state_dict(), path)
    expected = theirs.float().eval()(torch.tensor(X)).detach()

    ours.load(path)
    np.testing.assert_allclose(gorg.evaluate(ours(X)), expected, atol=1e-6)
    ours.save(path)
    blank.load_state_dict(load_file(path))
    assert torch.equal(blank(torch.tensor(X)), expected)

    torch.save(theirs.state_dict(), path)
    with pytest.raises(gorg.FormatError, match=r"torch\.load"):
        ours.load(path)


def test_a_load_needs_room_for_only_one_tensor(path, monkeypatch):
    def run():
        model = holder(**{f"w{k}": np.full(100_000, k, "f4") for k in range(16)})
        model.weight, optimizer = nn.Parameter(np.ones(100_000)), optim.Adam()
        optimizer.minimize(model.weight.sum())
        return model, optimizer

    nn.save_checkpoint(path, *run())
    model, optimizer = run()
    model.w3.value = np.zeros(100_000, "f4")
    monkeypatch.setattr(tensor_files, "_PIECE", 3000)
    for load in model.load, lambda path: nn.load_checkpoint(path, model, optimizer):
        tracemalloc.start()
        try:
            load(path)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < model.weight.value.nbytes / 2
    assert (model.w3.value == 3).all()


def test_another_thread_sees_all_of_a_load_or_none(path):
    paths = [path.with_name(str(k)) for k in range(2)]
    for k, each in enumerate(paths):
        (model := holder(**{f"w{n}": float(k) for n in range(50)})).save(each)

    def loads():
        for each in paths * 20:
            model.load(each)

    loader = threading.Thread(target=loads)
    loader.start()
    seen = [model.state_dict()]
    while loader.is_alive():
        seen.append(model.state_dict())
    assert all(len({float(x) for x in state.values()}) == 1 for state in seen)


def test_a_file_that_changes_during_a_load_changes_nothing(path):
    holder(a=1.0, b=1.0).save(path)
    model = holder(a=0.0, b=0.0)
    with tensor_files.opened(path) as (entries, _):
        os.truncate(path, path.stat().st_size - 1)
        with pytest.raises(gorg.FormatError, match="was written to"):
            model.load_state_dict(entries)
    assert model.state_dict() == {"a": 0, "b": 0}

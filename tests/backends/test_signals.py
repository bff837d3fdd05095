import faulthandler
import signal

import pytest

from gorg.backends.signals import Gate


@pytest.fixture
def log():
    """Each handler notes its signal, and that of SIGUSR1 then raises."""
    found = []

    def handler(number, frame):
        found.append(number)
        if number == signal.SIGUSR1:
            raise KeyboardInterrupt

    old = {number: signal.signal(number, handler) for number in (signal.SIGUSR1, signal.SIGUSR2)}
    yield found
    for number, before in old.items():
        signal.signal(number, before)


def test_signals_wait_for_the_end_and_each_is_handled_even_if_one_raises(log):
    handler = signal.getsignal(signal.SIGUSR1)
    with pytest.raises(KeyboardInterrupt), Gate(), Gate():
        signal.raise_signal(signal.SIGUSR1)
        signal.raise_signal(signal.SIGUSR2)
        log.append("end")
    assert log == ["end", signal.SIGUSR1, signal.SIGUSR2]
    assert signal.getsignal(signal.SIGUSR1) is handler


def test_an_open_gate_lets_signals_through(log):
    with Gate() as gate:
        signal.raise_signal(signal.SIGUSR2)
        log.append("closed")
        with gate.opened():
            signal.raise_signal(signal.SIGUSR2)
            log.append("open")
    assert log == ["closed", signal.SIGUSR2, signal.SIGUSR2, "open"]


def test_a_handler_that_is_set_meanwhile_stays(log):
    with Gate():
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGUSR2) is signal.SIG_IGN


def test_a_handler_in_c_stays(log, tmp_path):
    with open(tmp_path / "stacks", "w") as file:
        faulthandler.register(signal.SIGUSR2, file, chain=True)
        with Gate():
            pass
        signal.raise_signal(signal.SIGUSR2)
        faulthandler.unregister(signal.SIGUSR2)
    assert log == [signal.SIGUSR2]
    assert "test_a_handler_in_c_stays" in (tmp_path / "stacks").read_text()

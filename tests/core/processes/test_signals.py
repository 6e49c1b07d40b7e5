import os
import signal
from contextlib import suppress
from functools import partial

import pytest

from surefoot.core.processes.child import serve
from surefoot.core.processes.signals import HANDLED, Abandoned, Signals, stopping_cleanly
from surefoot.core.processes.supervisor import Supervisor

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX signals")


class Echo:
    def answer(self, request):
        return request, os.getpid()


@pytest.fixture(autouse=True)
def default_handlers():
    before = {number: signal.getsignal(number) for number in HANDLED}
    for number in set(HANDLED) - {signal.SIGINT}:
        signal.signal(number, signal.SIG_DFL)
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", ["TERM", "HUP", "QUIT", "USR2", "XCPU", "ALRM"])
def test_a_stop_is_noted_in_a_run_and_exits_outside_one(name):
    number = signal.Signals[f"SIG{name}"]
    with Signals() as signals:
        signal.raise_signal(number)
        signal.raise_signal(number)
        signal.raise_signal(signal.SIGINT)  # LSF sends it after its warning.
    assert (signals.stop, signals.is_forced) == (number, False)
    with pytest.raises(SystemExit) as raised, stopping_cleanly():
        signal.raise_signal(signal.SIGUSR1)
        signal.raise_signal(number)
        pytest.fail("It went on.")
    assert raised.value.code == 128 + number
    assert signal.getsignal(number) == signal.SIG_DFL


def test_nohup_and_the_users_own_handlers_are_respected():
    alarms = []
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
    with stopping_cleanly(), Signals() as signals:
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGALRM)
    assert (signals.stop, alarms) == (None, [1])


def test_a_stop_that_start_up_swallowed_still_stops_the_run():
    with pytest.raises(SystemExit, match="143"), stopping_cleanly():
        with suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        with Signals() as signals:
            pass
    assert signals.stop == signal.SIGTERM


def test_a_repeated_stop_neither_breaks_the_clearing_up_nor_hides_its_error():
    with pytest.raises(OSError, match="full"), stopping_cleanly():
        with Signals():
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        raise OSError("The disk is full.")


def test_work_is_abandoned_even_if_the_users_code_swallows_that():
    with Signals() as signals, pytest.raises(Abandoned), signals.abandoning():
        with suppress(BaseException):
            signal.raise_signal(signal.SIGHUP)
        assert signals.stop


def test_a_child_leaves_every_signal_to_its_parent_from_its_first_moment():
    psutil = pytest.importorskip("psutil")
    children, before = Supervisor(), set(psutil.Process().children())
    children.start(0, partial(serve, Echo), print)
    try:
        [child] = set(psutil.Process().children()) - before
        for numbers in (HANDLED, *([number] for number in HANDLED)):
            for number in numbers:
                child.send_signal(number)
            children.send(0, "still there?")
            assert children.receive(120) == [(0, ("still there?", child.pid))]
        assert children.end(0, patience=120) == "exited with status 0"
    finally:
        children.close()

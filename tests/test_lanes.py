"""Lanes take turns, share requests, and leave no thread behind."""

import _thread
import threading

import pytest

from chunkwise.scheduler import batched, interleaved, owner_thread, pause


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(5)  # one that has finished its work may still be exiting
        assert not thread.is_alive()


def test_requests_are_served_together_on_the_callers_thread():
    served = []

    def serve(requests):
        served.append((requests, threading.get_ident()))
        return [-each for each in requests]

    def items(at):
        assert owner_thread() == caller
        for step in range(at + 1):
            yield batched(serve, 10 * at + step)

    caller = threading.get_ident()
    found = list(interleaved(items, 3, 3, of_one_text=True))
    assert found == [(0, 0), (1, -10), (2, -20), (1, -11), (2, -21), (2, -22)]
    assert served == [([0, 10, 20], caller), ([11, 21], caller), ([22], caller)]


def test_no_more_than_so_many_are_begun_and_unfinished():
    begun, most = set(), []

    def items(at):
        begun.add(at)
        for _ in range(at % 3 + 1):
            pause()
        most.append(len(begun))
        begun.remove(at)
        yield at

    assert sorted(interleaved(items, 9, 4, of_one_text=False)) == [(at, at) for at in range(9)]
    assert max(most) == 4


@pytest.mark.parametrize("mishap", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_unwinds_every_lane(mishap):
    unwound = []

    def items(at):
        try:
            pause()
            if at == 1 and mishap is ZeroDivisionError:
                raise mishap
            if at == 1:
                _thread.interrupt_main()
            while True:
                pause()
                yield at
        finally:
            unwound.append(at)

    with pytest.raises(mishap):
        list(interleaved(items, 3, 3, of_one_text=False))
    assert sorted(unwound) == [0, 1, 2]

import threading

import pytest

from tocsin.parallel import in_parallel, in_turn


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_few_items_are_drawn_ahead(threads):
    drawn = []

    def items():
        for number in range(50):
            drawn.append(number)
            yield number

    for taken, result in enumerate(in_parallel(lambda it: it * it, items(), threads)):
        assert result == taken * taken
        assert len(drawn) <= taken + 2 * threads + 3
    assert len(drawn) == 50


def test_items_are_worked_on_at_once():
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(in_parallel(lambda _: meeting.wait(), range(2), 2)) == [0, 1]


def test_a_slow_item_does_not_stop_the_other_workers():
    fifth_is_done = threading.Event()

    def work(number):
        if number == 4:
            fifth_is_done.set()
        return number > 0 or fifth_is_done.wait(30)

    assert all(in_parallel(work, range(20), 2))


def test_an_error_reaches_the_caller_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda it: 1 / (it - 3), range(100), 2))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("threads", [1, 4])
def test_work_in_turn_keeps_its_order_on_one_thread(threads):
    done = []
    in_turn(lambda it: done.append((it, threading.get_ident())), range(200), threads)
    numbers, workers = zip(*done, strict=True)
    assert numbers == tuple(range(200))
    assert len(set(workers)) == 1
    assert (workers[0] == threading.get_ident()) == (threads == 1)

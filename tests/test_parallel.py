import threading

import pytest

from tocsin.parallel import in_parallel


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_few_items_are_drawn_ahead(threads):
    drawn = []

    def items():
        for number in range(50):
            drawn.append(number)
            yield number

    for taken, result in enumerate(in_parallel(lambda it: it * it, items(), threads)):
        assert result == taken * taken
        assert len(drawn) <= taken + threads + 1
    assert len(drawn) == 50


def test_items_are_worked_on_at_once():
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(in_parallel(lambda _: meeting.wait(), range(2), 2)) == [0, 1]


def test_an_error_reaches_the_caller_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda it: 1 / (it - 3), range(100), 2))
    assert set(threading.enumerate()) <= before

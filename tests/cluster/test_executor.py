import os
import threading

import pytest

from cluster import executor
from cluster.executor import Executor
from kallos.errors import Refusal


def test_results_keep_their_order_when_the_first_is_the_slowest(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    second_is_done = threading.Event()

    def double(item):
        second_is_done.wait(10) if item == 0 else second_is_done.set()
        return 2 * item

    assert list(Executor().map(double, range(9), images=9)) == list(range(0, 18, 2))


def test_it_reads_only_a_little_ahead_of_the_model():
    read = []

    class Model:
        def to(self, device):
            return 10

    def batches(item):
        read.append(item)
        return [item, -item]

    results = Executor().run_model(Model(), range(1, 500), batches, lambda m, b: m * b, images=1)
    assert [next(results) for _ in range(3)] == [10, -10, 20]
    assert len(read) < 20


@pytest.mark.parametrize(
    "images", [1, pytest.param(executor.FEWEST_IMAGES_FOR_RAY, marks=pytest.mark.ray)]
)
def test_small_work_stays_here_large_work_goes_to_ray_and_both_answer_alike(images):
    def process_of(item):
        if item == 3:
            raise Refusal("three is refused")
        return item, os.getpid()

    with Executor() as own:
        results = own.map(process_of, range(5), images)
        items, processes = zip(*(next(results) for _ in range(3)), strict=True)
        with pytest.raises(Refusal, match=r"^three is refused$"):
            next(results)
    assert items == (0, 1, 2)
    assert (process_of(0)[1] in processes) == (images == 1)

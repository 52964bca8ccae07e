import itertools
import os
import threading
import time
from types import SimpleNamespace

import psutil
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


@pytest.mark.slow
def test_processes_stream_an_endless_item_in_order_and_end_with_the_job(tmp_path):
    def batches(item):
        for number in range(3) if item < 20 else itertools.count():
            (tmp_path / f"{item}-{number}").touch()
            yield item, number, os.getpid()

    def refusing(item):
        yield item
        raise Refusal("the rest is refused")

    with Executor() as own:
        results = own.read(refusing, [7], executor.FEWEST_IMAGES_FOR_PROCESSES)
        assert next(results) == 7
        with pytest.raises(Refusal, match=r"^the rest is refused$"):
            next(results)
        results = own.read(batches, range(21), executor.FEWEST_IMAGES_FOR_PROCESSES)
        first = list(itertools.islice(results, 100))
        time.sleep(0.3)
        assert len(list(tmp_path.iterdir())) < 130
    expected = [*itertools.product(range(20), range(3)), *((20, n) for n in range(40))]
    assert [batch[:2] for batch in first] == expected
    assert not any(psutil.pid_exists(batch[2]) for batch in first)


def test_small_batches_are_joined_to_fill_the_models():
    model = SimpleNamespace(to=lambda device: SimpleNamespace(batch_size=5))
    results = Executor().run_model(
        model, range(4), lambda n: [[n, n]], lambda _, b: b, 8, join=True
    )
    assert list(results) == [[0, 0, 1, 1, 2, 2], [3, 3]]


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

import threading

import cv2
import pytest
from threadpoolctl import ThreadpoolController

from cos_cli.parallel import MemoryBudget, limit_library_threads, map_files


def get_thread_counts(_=None):
    pools = ThreadpoolController().select(prefix="libscipy_openblas").info()
    return [cv2.getNumThreads(), *(pool["num_threads"] for pool in pools)]


def test_map_files_limits_library_threads():
    assert {count for counts in map_files(get_thread_counts, range(4), "") for count in counts} == {1}


def test_thread_counts_are_restored_after_an_exception():
    expected = get_thread_counts()
    with pytest.raises(KeyError), limit_library_threads():
        raise KeyError
    assert get_thread_counts() == expected


def test_request_above_the_memory_budget_runs_exclusively():
    budget, has_started = MemoryBudget(10), threading.Event()

    def reserve_above_budget():
        with budget.reserve_bytes(11):
            has_started.set()

    with budget.reserve_bytes(1):
        threading.Thread(target=reserve_above_budget).start()
        assert not has_started.wait(timeout=0.05)
    assert has_started.wait(timeout=10)

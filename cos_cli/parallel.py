"""Thread pools, thread limits and the memory budget for processing one image per CPU core."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits
from tqdm import tqdm

_MAX_THREAD_COUNT = 8  # Each thread of `map_files` holds one decoded image.
_MEMORY_BUDGET_BYTES = 1_500_000_000  # The limit on full-resolution pixel data, summed over all threads.


class MemoryBudget:
    """A counting semaphore whose unit is one byte."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes, self._reserved_bytes = total_bytes, 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve_bytes(self, byte_count: int) -> Iterator[None]:
        """Block until `byte_count` bytes are available. A request above `total_bytes` runs exclusively."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._reserved_bytes == 0 or self._reserved_bytes + byte_count <= self._total_bytes
            )
            self._reserved_bytes += byte_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_bytes -= byte_count
                self._condition.notify_all()


reserve_memory = MemoryBudget(_MEMORY_BUDGET_BYTES).reserve_bytes


def configure_allocator() -> None:
    """Make glibc's malloc reuse freed buffers instead of returning them to the kernel after each image."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # The option numbers of malloc.h.
        for option, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit OpenCV and NumPy to one thread, so that they do not oversubscribe the caller's thread pool."""
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits({"libscipy_openblas": 1}):  # NumPy's BLAS only, not PyTorch's.
            yield
    finally:
        cv2.setNumThreads(opencv_thread_count)


def map_files[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Apply `function` to `items` in a thread pool and return the results in the order of `items`.

    Threads suffice because image decoders release the GIL. `description` labels the progress bar,
    which appears only on a terminal.
    """
    configure_allocator()
    pool = ThreadPoolExecutor(min(_MAX_THREAD_COUNT, cv2.getNumberOfCPUs()))
    try:
        with limit_library_threads():
            results = pool.map(function, items)
            return list(tqdm(results, description, len(items), leave=False, unit="image", disable=None))
    finally:
        pool.shutdown(cancel_futures=True)

"""Concurrent loading, inference and writing, with a bounded number of tasks in flight."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Protocol

import cv2

from cos_cli.errors import CosError, is_out_of_memory
from cos_cli.parallel import configure_allocator, limit_library_threads

logger = logging.getLogger(__name__)

_MAX_IO_THREAD_COUNT = 32


class Stages[Task, Loaded, Result, Outcome](Protocol):
    """The stages of a task. Several threads call each method concurrently."""

    def load_input(self, task: Task) -> Loaded: ...

    def compute_results(self, batch: list[tuple[Task, Loaded]]) -> list[Result]: ...

    def write_outputs(self, task: Task, loaded: Loaded, result: Result) -> Outcome: ...

    def handle_error(self, task: Task, error: Exception) -> Outcome:
        """Return the outcome of a task that raised `error`, or re-raise `error` to stop the run."""


class Pipeline[Task, Loaded, Result, Outcome]:
    def __init__(
        self, stages: Stages[Task, Loaded, Result, Outcome], batch_size: int, worker_count: int
    ) -> None:
        self._stages, self._batch_size, self._worker_count = stages, batch_size, worker_count
        self._outcomes: SimpleQueue[Outcome | BaseException] = SimpleQueue()
        self._stop_event = threading.Event()

    def run_tasks(self, tasks: Sequence[Task], on_outcome: Callable[[Outcome], None]) -> None:
        """Run `tasks`, and call `on_outcome` in the calling thread with the outcome of each.

        After an interrupt, results that are already computed are still written.
        """
        configure_allocator()
        batch_size = self._batch_size
        worker_count = max(1, min(self._worker_count, -(-len(tasks) // batch_size)))
        io_thread_count = min(_MAX_IO_THREAD_COUNT, cv2.getNumberOfCPUs() + 1)
        max_in_flight_count, in_flight_count = batch_size * (worker_count + 2) + io_thread_count, 0
        with (
            limit_library_threads(),
            _divide_torch_threads(worker_count) as initialize_worker,
            ThreadPoolExecutor(io_thread_count, "cos-io") as io_pool,
            ThreadPoolExecutor(worker_count, "cos-model", initialize_worker) as model_pool,
        ):
            try:
                for start_index in range(0, len(tasks), batch_size):
                    batch = tasks[start_index : start_index + batch_size]
                    while in_flight_count + len(batch) > max_in_flight_count:
                        on_outcome(self._wait_for_outcome())
                        in_flight_count -= 1
                    loads = [(task, io_pool.submit(self._load_input, task)) for task in batch]
                    model_pool.submit(self._compute_batch, loads, io_pool)
                    in_flight_count += len(batch)
                for _ in range(in_flight_count):
                    on_outcome(self._wait_for_outcome())
            finally:
                self._stop_event.set()

    def _wait_for_outcome(self) -> Outcome:
        outcome = self._outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    @contextmanager
    def _forward_exceptions(self) -> Iterator[None]:
        """Stop the run if the block raises, and pass the exception to the calling thread."""
        try:
            yield
        except BaseException as error:
            self._stop_event.set()
            self._outcomes.put(error)

    def _load_input(self, task: Task) -> Loaded:
        if self._stop_event.is_set():
            raise CancelledError
        return self._stages.load_input(task)

    def _collect_loaded_inputs(self, loads: list[tuple[Task, Future[Loaded]]]) -> list[tuple[Task, Loaded]]:
        loaded_inputs = []
        for task, future in loads:
            try:
                loaded_inputs.append((task, future.result()))
            except CancelledError:
                break
            except Exception as error:
                self._outcomes.put(self._stages.handle_error(task, error))
        return loaded_inputs

    def _compute_batch(self, loads: list[tuple[Task, Future[Loaded]]], io_pool: ThreadPoolExecutor) -> None:
        with self._forward_exceptions():
            pending = self._collect_loaded_inputs(loads)
            max_batch_size = len(pending)
            while pending and not self._stop_event.is_set():
                batch = pending[: min(max_batch_size, self._batch_size)]
                try:
                    results = self._stages.compute_results(batch)
                except Exception as error:
                    if len(batch) > 1 and is_out_of_memory(error):
                        self._batch_size = min(self._batch_size, len(batch) // 2)
                        logger.warning("Out of memory; continuing with batches of %d.", self._batch_size)
                        continue
                    if len(batch) > 1 and isinstance(error, CosError):
                        max_batch_size = 1  # Isolate the input that causes the error.
                        continue
                    cause = MemoryError() if is_out_of_memory(error) else error
                    self._outcomes.put(self._stages.handle_error(batch[0][0], cause))
                else:
                    for (task, loaded), result in zip(batch, results, strict=True):
                        io_pool.submit(self._write_outputs, task, loaded, result)
                    # A result caches its full-resolution mask, so only its writer may hold a reference.
                    del results, result
                del pending[: len(batch)]

    def _write_outputs(self, task: Task, loaded: Loaded, result: Result) -> None:
        with self._forward_exceptions():
            try:
                outcome = self._stages.write_outputs(task, loaded, result)
            except Exception as error:
                outcome = self._stages.handle_error(task, error)
            self._outcomes.put(outcome)


@contextmanager
def _divide_torch_threads(worker_count: int) -> Iterator[Callable[[], None]]:
    """Yield a thread initializer that limits a worker to 1 / `worker_count` of torch's threads."""
    torch = sys.modules.get("torch")  # A job that uses torch has already imported it.
    total_thread_count = torch.get_num_threads() if torch else 1

    def set_thread_count(thread_count: int) -> None:
        if torch:
            torch.set_num_threads(thread_count)

    try:
        yield lambda: set_thread_count(max(1, total_thread_count // worker_count))
    finally:
        set_thread_count(total_thread_count)

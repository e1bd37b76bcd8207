"""Coordination of several processes that write to one results directory.

The processes communicate only through file locks. No process waits for another to finish, and the
operating system releases the locks of a killed process, so a crash cannot cause a deadlock.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cos_cli.errors import CosError
from cos_cli.runner.inputs import InputItem


@dataclass(frozen=True)
class Shard:
    """The batches of one process: those whose index modulo `world_size` equals `rank`."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> Shard:
        """Read `RANK` and `WORLD_SIZE`, which `torchrun` and `accelerate launch` set."""
        rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
        if rank is None or world_size is None:
            return cls()
        if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
            raise CosError(
                f"RANK={rank} and WORLD_SIZE={world_size} must be integers with 0 <= RANK < WORLD_SIZE."
            )
        return cls(int(rank), int(world_size))

    def select_items(self, items: Sequence[InputItem], batch_size: int) -> list[InputItem]:
        """Return this shard's items as whole batches, because rounding depends on the batch shape."""
        return [
            item for index, item in enumerate(items) if index // batch_size % self.world_size == self.rank
        ]


def create_state_lock(state_directory: Path) -> FileLock:
    """Return the lock that a process holds while it reads or merges the journal."""
    return FileLock(state_directory / "turn.lock")


class ProcessRegistry:
    """Tracks the running processes by their lock files. Each method requires the state lock."""

    def __init__(self, state_directory: Path, job_id: str, shard: Shard) -> None:
        self._directory = state_directory
        self._prefix = f"running-{job_id}-{shard.world_size}-"
        self._lock_path = state_directory / f"{self._prefix}{shard.rank}.lock"
        self._lock = FileLock(self._lock_path)

    def register_process(self) -> bool:
        """Lock this process's shard, and return whether no other process is running.

        Raises:
            CosError: A process of another job, or another process with this rank, is running.
        """
        held_locks = self._list_held_locks()
        if any(path == self._lock_path or not path.name.startswith(self._prefix) for path in held_locks):
            raise CosError(
                f"Another run is writing to {self._directory.parent}. "
                "Wait for it to finish, or choose another output directory."
            )
        self._lock.acquire()
        return not held_locks

    def unregister_process(self) -> bool:
        """Unlock this process's shard, and return whether no other process is running."""
        self._lock.release()
        return not self._list_held_locks()

    def _list_held_locks(self) -> list[Path]:
        """Return the lock files of running processes, and delete all other lock files."""
        held_locks = []
        for path in self._directory.glob("running-*.lock"):
            try:
                FileLock(path).acquire(timeout=0).lock.release()
                path.unlink(missing_ok=True)
            except Timeout:
                held_locks.append(path)
        return held_locks

"""The interface that a command implements for the runner, and the summary that the runner returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from cos_cli.errors import CosError
from cos_cli.images.decoding import open_image
from cos_cli.images.reading import DecodedImage, read_image
from cos_cli.parallel import reserve_memory
from cos_cli.runner.inputs import InputItem, Inputs
from cos_cli.runner.journal import JournalRecord, Row
from cos_cli.runner.outputs import DocumentSpec, OutputSpec

type EncodedFiles = dict[OutputSpec, list[bytes]]


class ResultRecord(Protocol):
    """The typed, job-specific fields of a result."""

    def to_row(self) -> Row: ...

    @classmethod
    def from_row(cls, row: Row) -> Self: ...


class Table(NamedTuple):
    """A CSV file in the results directory."""

    name: str
    columns: Sequence[str]
    rows: Sequence[Row]


class Reuse(Enum):
    """How much of a saved result is valid under the current weights and options."""

    NOTHING = auto()
    PRIMARY_OUTPUT = auto()  # the row and the other outputs are rebuilt from it, without the model
    EVERYTHING = auto()


class Job[Loaded, Result, Record: ResultRecord](ABC):
    """A command's processing of one input. Several threads call the per-input methods concurrently."""

    command: str
    columns: tuple[str, ...]  # of results.csv; the first two are the input and the primary output
    record_type: type[Record]
    inputs: Inputs
    outputs: list[OutputSpec]  # the primary output is first
    documents: Sequence[DocumentSpec] = ()
    table_names: Sequence[str] = ()  # of the tables that `build_tables` returns

    # Set by `initialize`.
    fingerprint: str  # identifies the weights and the options that affect the primary output
    batch_size = 1
    worker_count = 1

    @abstractmethod
    def initialize(self) -> None:
        """Load the model. The runner calls this after it has validated every path."""

    @abstractmethod
    def load_input(self, item: InputItem) -> Loaded: ...

    @abstractmethod
    def compute_results(self, batch: list[Loaded]) -> list[Result]: ...

    @abstractmethod
    def load_saved_result(self, path: Path, loaded: Loaded, record: Record, is_edited: bool) -> Result:
        """Rebuild a result from its primary output at `path`, which the user has modified if `is_edited`."""

    @abstractmethod
    def render_outputs(
        self, item: InputItem, loaded: Loaded, result: Result, outputs: Sequence[OutputSpec]
    ) -> tuple[Record, EncodedFiles]:
        """Return the record of `result`, and the encoded files for each of `outputs`."""

    def get_reuse(self, fingerprint: str, record: Record) -> Reuse:
        """Return how much of `record`, which was computed under `fingerprint`, is still valid."""
        return Reuse.EVERYTHING if fingerprint == self.fingerprint else Reuse.NOTHING

    def find_obsolete_files(self, force: bool) -> list[Path]:
        """Return primary outputs to move to the archive before the run. The results directory is locked."""
        return []

    def build_tables(self, records: Sequence[JournalRecord]) -> list[Table]:
        """Set the cells of `records` that depend on other rows, and return the tables besides results.csv."""
        return []

    def write_documents(self, summary: RunSummary[Record], force: bool) -> None:  # noqa: B027 - optional
        """Write `documents`. The runner calls this in one process, when every input has a row."""


@dataclass(frozen=True)
class ResultEntry[Record]:
    """The outcome for one input."""

    name: str
    stem: str
    source: Path
    input_digest: str  # changes with the content of `source`
    row: Row  # the cells of results.csv
    record: Record | None  # None if the input has no result
    error: str  # why the latest attempt failed; `record` can still hold an earlier result
    is_edited: bool  # whether the user has modified the primary output

    @property
    def ok(self) -> bool:
        return self.record is not None


@dataclass
class RunSummary[Record]:
    """The outcome of a run. With several processes, the entries cover all of them."""

    csv_path: Path
    outputs: dict[str, OutputSpec]  # by output type
    inputs: Inputs = field(repr=False)
    entries: list[ResultEntry[Record]] = field(repr=False)  # for this run's inputs
    previous_entries: list[ResultEntry[Record]] = field(repr=False)  # for other inputs of earlier runs
    config_mismatch_count: int  # the number of `previous_entries` with other weights or options
    processed_count: int  # in this process
    up_to_date_count: int  # in this process's shard
    pending_count: int  # the number of inputs that have no up-to-date row
    is_last_process: bool
    stopped_by: OSError | None = None  # a disk error that ended the run early

    @property
    def is_complete(self) -> bool:
        return self.is_last_process and not self.pending_count and self.stopped_by is None

    @property
    def failed(self) -> list[ResultEntry[Record]]:
        return [entry for entry in self.entries if entry.error]


def select_model_loader[Model](
    model: Model | None, load_model: Callable[[], Model], option_names: Collection[str]
) -> Callable[[], Model]:
    """Return a function that returns the caller's `model`, or `load_model` if `model` is None."""
    if model is None:
        return load_model
    if option_names:
        raise CosError(f"Pass either a model or model options ({', '.join(option_names)}), not both.")
    return lambda: model


def read_reduced_image(path: Path, min_decode_size: int) -> DecodedImage:
    """Call `read_image` within the memory budget."""
    with open_image(path) as image:
        # Only JPEG can be downscaled during decoding, without a full-resolution buffer.
        byte_count = image.width * image.height * (3 if image.format in ("JPEG", "MPO") else 12)
    with reserve_memory(byte_count):
        return read_image(path, min_decode_size)

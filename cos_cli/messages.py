"""Routing of the `cos_cli` logger's records to a callback."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

type MessageCallback = Callable[[str], None]

_logger = logging.getLogger("cos_cli")
_logger.addHandler(logging.NullHandler())


class _CallbackHandler(logging.Handler):
    def __init__(self, callback: MessageCallback) -> None:
        super().__init__(logging.INFO)
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # Deferred, to keep `cos --help` fast.

        with tqdm.external_write_mode(sys.stderr):
            self._callback(record.getMessage())


@contextmanager
def forward_messages(say: MessageCallback | None) -> Iterator[None]:
    """Call `say` with the text of each `cos_cli` log record of level INFO or above. None is a no-op."""
    if say is None:
        yield
        return
    handler, previous_level = _CallbackHandler(say), _logger.level
    _logger.addHandler(handler)
    _logger.setLevel(min(_logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        _logger.setLevel(previous_level)
        _logger.removeHandler(handler)


def is_progress_enabled() -> bool:
    """Return whether to display progress bars: true if the `cos_cli` logger is enabled for INFO."""
    return _logger.isEnabledFor(logging.INFO)
